"""Runs the Windows app on Debian, under Wine. It needs micromamba, and sets up the rest in build/wine.

python3 packaging/wine.py test [PYTEST ARGUMENTS]
python3 packaging/wine.py run [ARGUMENTS]
python3 packaging/wine.py bundle
python3 packaging/wine.py start PROGRAM [ARGUMENTS]
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

import engine_source
import installers
import system_packages
from project import ENGINE_FLAGS, FONT_PACKAGE, PYPROJECT, ROOT, engine_key

FOLDER = ROOT / "build" / "wine"
_PREFIX, _PYTHON, _ICU, _SOURCE, _ENGINE = (FOLDER / name for name in ("prefix", "python", "icu", "source", "engine"))
_SITE_PACKAGES = _PYTHON / "Lib" / "site-packages"
_SCRIPTS = FOLDER / "venv" / "Scripts"
_SYSTEM32 = _PREFIX / "drive_c" / "windows" / "system32"
_WINE, _COMPILER = "/usr/lib/wine/wine64", "x86_64-w64-mingw32-{}-posix"
_ICU_VERSION = 78
_PROGRAMS = {
    _WINE: "wine64",
    "winecfg": "wine",
    _COMPILER.format("g++"): "g++-mingw-w64-x86-64-posix",
    "cmake": "cmake",
    "makensis": "nsis",
    "Xvfb": "xvfb",
    "xauth": "xauth",
}
# mingw's stack is not aligned for AVX, and its headers lack three names.
_UNALIGNED = "-Wa,-muse-unaligned-vector-move"
_THROTTLING = {"STATE": "PROCESS_POWER_THROTTLING_STATE", "CURRENT_VERSION": "1", "EXECUTION_SPEED": "1"}
_CMAKE_FLAGS = [
    *ENGINE_FLAGS,
    "-DCMAKE_SYSTEM_NAME=Windows",
    "-DCMAKE_SYSTEM_PROCESSOR=AMD64",
    "-DCMAKE_BUILD_TYPE=Release",
    f"-DCMAKE_C_COMPILER={_COMPILER.format('gcc')}",
    f"-DCMAKE_CXX_COMPILER={_COMPILER.format('g++')}",
    f"-DCMAKE_C_FLAGS={_UNALIGNED} " + " ".join(f"-DTHREAD_POWER_THROTTLING_{n}={v}" for n, v in _THROTTLING.items()),
    f"-DCMAKE_CXX_FLAGS={_UNALIGNED}",
    *(f"-DGGML_{name}=ON" for name in ("BACKEND_DL", "AVX", "AVX2", "FMA", "F16C")),
    *(f"-DGGML_{name}=OFF" for name in ("NATIVE", "OPENMP")),
]
_COLOUR_FUNCTIONS = ("GetColorProfileFromHandle", "CloseColorProfile", "WcsCreateIccProfile", "OpenColorProfileW")


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def _windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def start(*command: str | Path, **variables: str) -> int:
    """A Windows program, which finds nothing of the Python here unless `variables` say so."""
    environment = os.environ | {
        "WINEPREFIX": str(_PREFIX),
        "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=;winedbg.exe=;ucrtbase=n,b;mscms=n",
        "LC_ALL": "C.UTF-8",
        **variables,
    }
    # Debian's Wine now and then fails to start a process whose addresses were drawn at random.
    command = ("setarch", "--addr-no-randomize", _WINE, *command)
    # Through a pipe, since Wine cannot give a program a file as its output.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment) as wine:
        assert wine.stdout
        while chunk := os.read(wine.stdout.fileno(), 65536):
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
    return wine.returncode


def python(*arguments: str, folder: Path = _PYTHON, **variables: str) -> int:
    path = ";".join(map(_windows_path, (_PYTHON, _PYTHON / "Library" / "bin", _PYTHON / "Scripts")))
    # Nothing here was compiled in advance, so Python must be free to keep its bytecode.
    return start(folder / "python.exe", *arguments, WINEPATH=path, PYTHONDONTWRITEBYTECODE="", **variables)


def _require(status: int) -> None:
    if status:
        sys.exit(f"That failed under Wine, with status {status}.")


def _install_python() -> None:
    # In two prefixes, since micromamba cannot add to one of another platform.
    for prefix, packages in ((_PYTHON, ["python=3.13", "pip"]), (_ICU, [f"icu={_ICU_VERSION}"])):
        options = ["--yes", "--quiet", "--no-pyc", "--always-copy", "--platform", "win-64", "--channel", "conda-forge"]
        _run("micromamba", "create", *options, "--prefix", prefix, *packages)
    # It calls VariantToString, on which Wine aborts.
    (_PYTHON / "DLLs" / "_wmi.pyd").unlink()


def _make_prefix() -> None:
    _require(start("wineboot", "--init") or start("winecfg", "-v", "win10"))
    # Wine's own lacks NumPy's complex functions.
    shutil.copy(_PYTHON / "ucrtbase.dll", _SYSTEM32)
    for font in Path("/usr/share/fonts/truetype/dejavu").glob("DejaVuS*.ttf"):
        shutil.copy(font, _SYSTEM32.parent / "Fonts")


def _build_engine() -> None:
    shutil.rmtree(_SOURCE, ignore_errors=True)
    with tarfile.open(engine_source.download(_SOURCE)) as archive:
        archive.extractall(_SOURCE, filter="data")
    source, build = _SOURCE / engine_source.ARCHIVE_NAME.removesuffix(".tar.gz"), _SOURCE / "build"
    _run("cmake", "-S", source, "-B", build, *_CMAKE_FLAGS)
    _run("cmake", "--build", build, "--parallel", str(os.cpu_count()), "--target", "llama", "mtmd", "ggml-rpc")
    _ENGINE.mkdir(exist_ok=True)
    for library in build.rglob("*.dll"):
        shutil.copy(library, _ENGINE)
    for name in ("libstdc++-6.dll", "libgcc_s_seh-1.dll", "libwinpthread-1.dll"):
        found = subprocess.check_output([_COMPILER.format("g++"), f"-print-file-name={name}"], text=True).strip()
        _run("x86_64-w64-mingw32-strip", found, "-o", _ENGINE / name)
    shutil.copytree(source / "llama_cpp", _SITE_PACKAGES / "llama_cpp", dirs_exist_ok=True)
    shutil.copytree(_ENGINE, _SITE_PACKAGES / "llama_cpp" / "lib", dirs_exist_ok=True)
    # So that pip takes the binding as installed.
    (record := _SITE_PACKAGES / f"{source.name}.dist-info").mkdir(exist_ok=True)
    shutil.copy(source / "PKG-INFO", record / "METADATA")


def _install_dependencies() -> None:
    # Wine lacks this call, and shutil can do without it.
    (_SITE_PACKAGES / "wine.pth").write_text("import _winapi; vars(_winapi).pop('CopyFile2', None)\n", "utf-8")
    _require(python("-m", "pip", "install", "--no-compile", "--editable", f"{_windows_path(ROOT)}[test,bundle]"))


def _supply_system_libraries() -> None:
    """Those of Windows that Wine lacks: ICU and colour profiles for Qt, and random numbers for packages in Rust."""
    for name in ("icuuc", "icudt"):
        shutil.copy(_ICU / "Library" / "bin" / f"{name}{_ICU_VERSION}.dll", _SYSTEM32)
    imports = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", _SITE_PACKAGES / "PySide6" / "Qt6Core.dll"])
    names = sorted(set(re.findall(r"\b(?:ucnv|UCNV)_\w+", imports.decode())))
    sources = {
        "icuuc.def": "EXPORTS\n" + "".join(f"{name} = icuuc{_ICU_VERSION}.{name}_{_ICU_VERSION}\n" for name in names),
        "mscms.c": "".join(f"long long {name}(void) {{ return 0; }}\n" for name in _COLOUR_FUNCTIONS),
        "bcryptprimitives.c": "#include <windows.h>\n#include <ntsecapi.h>\n"
        "BOOL ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }\n",
    }
    for name, text in sources.items():
        (source := FOLDER / name).write_text(text, "utf-8")
        _run(_COMPILER.format("gcc"), "-shared", source, "-o", _SYSTEM32 / f"{source.stem}.dll")


def _make_environment() -> None:
    """The README's commands run in one, where on Windows each Python is a launcher with the real one as its child."""
    _require(python("-m", "venv", "--system-site-packages", "--without-pip", _windows_path(_SCRIPTS.parent)))


def _once(step: Callable[[], None], key: str = "") -> None:
    if not ((stamp := FOLDER / f"{step.__name__}.stamp").is_file() and stamp.read_text("utf-8") == key):
        step()
        stamp.write_text(key, "utf-8")


def set_up() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    _once(_install_python)
    _once(_make_prefix)
    _once(_build_engine, engine_key(" ".join(_CMAKE_FLAGS)))
    _once(_install_dependencies, hashlib.sha256(PYPROJECT.read_bytes()).hexdigest())
    _once(_supply_system_libraries)
    _once(_make_environment)


def test(*arguments: str) -> int:
    # The models that Linux's tests have fetched serve here too.
    cache = Path(os.environ.get("DESKTOPCHAT_TEST_CACHE") or Path.home() / ".cache" / "desktopchat-tests")
    options = ["--numprocesses=2", "--dist=worksteal"]
    return python("-m", "pytest", *options, *arguments, folder=_SCRIPTS, DESKTOPCHAT_TEST_CACHE=_windows_path(cache))


def bundle() -> int:
    frozen = FOLDER / "frozen"
    options = ["--engine", _windows_path(_ENGINE), "--folder", _windows_path(frozen)]
    _require(python(_windows_path(ROOT / "packaging" / "bundle.py"), "--quick", *options))
    # The usual installer is a 32-bit program, which would need a second Wine.
    installers.report(installers.windows(frozen / "desktopchat", "-XTarget amd64-unicode"))
    return 0


def main() -> int:
    actions: dict[str, Callable[..., int]] = {
        "test": test,
        "run": lambda *arguments: python("-m", "desktopchat", *arguments, folder=_SCRIPTS),
        "bundle": bundle,
        "start": start,
    }
    if not (action := actions.get("".join(sys.argv[1:2]))):
        sys.exit(__doc__)
    if not shutil.which("micromamba"):
        sys.exit("Install micromamba first: Python for Windows comes from conda-forge.")
    if lacking := [package for program, package in _PROGRAMS.items() if not shutil.which(program)]:
        system_packages.install([*lacking, FONT_PACKAGE], lambda: all(map(shutil.which, _PROGRAMS)))
    if not os.environ.get("DISPLAY"):
        return subprocess.call(["xvfb-run", "--auto-servernum", "-s", "-screen 0 1400x900x24", *sys.orig_argv])
    os.chdir(ROOT)
    set_up()
    return action(*sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
