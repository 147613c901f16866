from typing import Protocol

from desktopchat.core.events import Emit, Request
from desktopchat.core.pipe import Limits, Work
from desktopchat.core.stopping import StopFlag


class Backend(Protocol):
    """One model, wherever it runs. Any thread may call it, and only `run` and the waits take time."""

    # Of saved contexts, in its memory.
    cached_bytes: int

    @property
    def is_alive(self) -> bool: ...

    def run(self, work: Work, request: Request | None, emit: Emit, stop: StopFlag) -> None:
        """Calls `emit` on the caller's thread. Raises Cancelled soon after `stop` is set, even if the work goes on."""

    def wait_until_free(self, stop: StopFlag) -> None:
        """Waits until work that was given up on has ended, or the backend has."""

    def set_limits(self, limits: Limits) -> None: ...

    def stop_reading_ahead(self) -> None:
        """After the step that it is in, so that nothing computed is lost."""

    def close(self, seconds: float) -> None:
        """Gives it so long to save its context. It has ended when this returns."""
