import ctypes
import threading

from desktopchat.core.errors import Cancelled


class StopFlag(threading.Event):
    """An event that native code can poll too: `text` is a C string, empty until the flag is set."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ctypes.create_string_buffer(2)

    def set(self) -> None:
        super().set()
        self.text.value = b"!"

    def check(self) -> None:
        if self.is_set():
            raise Cancelled
