"""Finds a GPU backend for which this machine has both the device and the compiler."""

import os
import platform
import shutil
import subprocess
from pathlib import Path


def _has_nvidia_gpu() -> bool:
    return (
        bool(shutil.which("nvidia-smi")) and b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    )


def detect() -> str:
    """The CMake flag for it. Empty for the CPU, and on macOS, where Metal is always built."""
    if platform.system() == "Darwin":
        return ""
    if shutil.which("nvcc") and _has_nvidia_gpu():
        return "-DGGML_CUDA=ON"
    if shutil.which("hipcc") and Path("/dev/kfd").exists():
        return "-DGGML_HIP=ON"
    has_vulkan_headers = "VULKAN_SDK" in os.environ or Path("/usr/include/vulkan/vulkan.h").exists()
    has_device = platform.system() == "Windows" or any(Path("/dev/dri").glob("renderD*"))
    return "-DGGML_VULKAN=ON" if shutil.which("glslc") and has_vulkan_headers and has_device else ""
