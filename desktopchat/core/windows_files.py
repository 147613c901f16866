"""On Windows, when a file last changed. Python's `st_ctime` there is when it was made."""

import ctypes
import os
import sys
from ctypes import c_int64, c_void_p
from pathlib import Path

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = c_void_p
_READ_ATTRIBUTES, _SHARE_ALL, _OPEN_EXISTING, _FOLDERS_TOO = 0x80, 7, 3, 0x02000000
_BASIC_INFO, _INVALID_HANDLE = 0, c_void_p(-1).value


class _BasicInfo(ctypes.Structure):
    """FILE_BASIC_INFO."""

    _fields_ = tuple((name, c_int64) for name in ("created", "read", "written", "changed", "attributes"))


def change_time(path: str | Path) -> int:
    """0 on a file system that keeps none."""
    handle = _kernel.CreateFileW(
        os.fspath(path), _READ_ATTRIBUTES, _SHARE_ALL, None, _OPEN_EXISTING, _FOLDERS_TOO, None
    )
    if handle == _INVALID_HANDLE:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code), os.fspath(path), code)
    info = _BasicInfo()
    _kernel.GetFileInformationByHandleEx(c_void_p(handle), _BASIC_INFO, ctypes.byref(info), ctypes.sizeof(info))
    _kernel.CloseHandle(c_void_p(handle))
    return int(info.changed)
