"""Locks by which the window and the command line take turns at the models folder. They end with their process."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from desktopchat.core.errors import AppError

_SUFFIX = ".claim"


class Claimed(AppError):
    pass


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@contextmanager
def claim(folder: Path, name: str, wait: Callable[[], object] | None = None) -> Iterator[None]:
    """While another has the claim, calls `wait` again and again, or without one raises Claimed."""
    with _holding(folder / f".{short_hash(name)}{_SUFFIX}", wait):
        yield


def is_claim(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == _SUFFIX


def is_in_use(folder: Path) -> bool:
    """Also clears away the files that killed processes have left."""
    try:
        for path in folder.glob(f".*{_SUFFIX}"):
            with _holding(path, None):
                pass
    except Claimed:
        return True
    return False


@contextmanager
def _holding(path: Path, wait: Callable[[], object] | None) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=0)
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            if wait is None:
                raise Claimed(f"Another download, conversion or move is at work in {path.parent}.") from None
            wait()
    try:
        yield
    finally:
        # Removed while it is still held, which the next taker notices. On Windows the library does it.
        if sys.platform != "win32":
            with suppress(OSError):
                path.unlink()
        lock.release()
