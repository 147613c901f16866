"""Where a test cannot run."""

import ctypes
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.cdll.ntdll, "wine_get_version")


def wine_gap(reason):
    """For a test that real Windows should pass."""
    return pytest.mark.skipif(IS_WINE, reason=f"Wine's gap: {reason}")


def is_private(path):
    if not IS_WINDOWS:
        return not path.stat().st_mode & 0o077
    import win32security as security

    description = security.GetFileSecurity(str(path), security.DACL_SECURITY_INFORMATION)
    rules = security.ConvertSecurityDescriptorToStringSecurityDescriptor(
        description, 1, security.DACL_SECURITY_INFORMATION
    )
    # Everyone, all users, and all who have logged in.
    return not any(f";{group})" in rules for group in ("WD", "BU", "AU"))


needs_idleness = wine_gap("it gives no other process's processor time, so none looks idle")
needs_one_c_library = wine_gap("the engine is built with mingw, whose standard error is not Python's")
needs_links = wine_gap("it makes no symbolic links")
