"""Checks on work while it lasts. One thread makes them all: starting one takes longer than most such work does."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

_SECONDS = 0.05
_checks: list[Callable[[], None]] = []
_lock, _is_wanted = threading.Lock(), threading.Event()


@contextmanager
def polling(check: Callable[[], None]) -> Iterator[None]:
    """`check` must be quick and not raise. It is never running once the block has ended."""
    with _lock:
        _start()
        _checks.append(check)
        _is_wanted.set()
    try:
        yield
    finally:
        with _lock:
            _checks.remove(check)


@cache
def _start() -> None:
    threading.Thread(target=_poll, name="polling", daemon=True).start()


def _poll() -> None:
    while _is_wanted.wait():
        time.sleep(_SECONDS)
        with _lock:
            for check in _checks:
                check()
            if not _checks:
                _is_wanted.clear()
