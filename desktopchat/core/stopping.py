import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from desktopchat.core.errors import Cancelled


class StopFlag(threading.Event):
    """An event that native code can poll too: `text` is a C string, empty until the flag is set."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ctypes.create_string_buffer(2)
        self._wakers: list[Callable[[], object]] = []

    def set(self) -> None:
        super().set()
        self.text.value = b"!"
        for wake in list(self._wakers):
            wake()

    def check(self) -> None:
        if self.is_set():
            raise Cancelled

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Has `wake` called, perhaps more than once, if the flag is set before or during the block."""
        self._wakers.append(wake)
        try:
            if self.is_set():
                wake()
            yield
        finally:
            self._wakers.remove(wake)
