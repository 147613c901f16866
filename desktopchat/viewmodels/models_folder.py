"""Where the app's own models are, and moving them while the window stays alive."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from desktopchat.chat.service import ChatService
from desktopchat.core.errors import AppError
from desktopchat.core.stopping import StopFlag
from desktopchat.viewmodels.downloads import Downloads
from desktopchat.viewmodels.library import Library
from desktopchat.viewmodels.tasks import Tasks

_SECONDS_BETWEEN_REPORTS = 0.1


class ModelsFolder(QObject):
    changed = Signal()

    def __init__(self, service: ChatService, library: Library, downloads: Downloads, tasks: Tasks) -> None:
        super().__init__(library)
        self._service = service
        self._library = library
        self._downloads = downloads
        self._tasks = tasks
        self._stop = StopFlag()
        self.is_moving = False
        self.fraction = 0.0
        # How the move is going, or how the last one ended.
        self.news = ""
        self.has_failed = False
        self.is_missing = False
        self.free: int | None = None

    @property
    def path(self) -> Path:
        return self._service.folders.models_at(self._service.settings.preferences.models_folder)

    def measure(self) -> None:
        def free_bytes(path: Path = self.path) -> int | None:
            with suppress(OSError):
                return shutil.disk_usage(path).free
            return None

        def show(free: int | None) -> None:
            self.free, self.is_missing = free, free is None
            self.changed.emit()

        self._tasks.run(free_bytes, show)

    def propose(self, chosen: Path, on_destination: Callable[[Path], object]) -> None:
        """Finds out where in `chosen` the models would go."""
        from desktopchat.library.models_folder import destination_in

        self._tasks.run(
            lambda: destination_in(chosen, self._service.folders, self.path),
            on_destination,
            lambda error: self.tell(str(error), has_failed=True),
        )

    def move(self, target: Path) -> None:
        from desktopchat.chat.models_move import move_models

        self._run(lambda: move_models(self._service, target, self._reporter(), self._stop))

    def settle_interrupted_move(self) -> None:
        if self._service.folders.move_journal.exists():
            from desktopchat.chat.models_move import settle_interrupted_move

            self._run(lambda: settle_interrupted_move(self._service))

    def cancel(self) -> None:
        self._stop.set()

    def tell(self, news: str, has_failed: bool = False) -> None:
        self.news, self.has_failed = news, has_failed
        self.changed.emit()

    def _run(self, work: Callable[[], str]) -> None:
        def end(news: str, has_failed: bool = False) -> None:
            self.is_moving = False
            self._downloads.go_on()
            self._library.rescan()
            self.measure()
            self.tell(news, has_failed)

        def fail(error: AppError) -> None:
            end(news := f"The models were not moved. {error}", has_failed=True)
            # The Models window may have been closed long ago.
            self._tasks.failed.emit(news)

        if not self.is_moving:
            self.is_moving, self.fraction, self._stop = True, 0.0, StopFlag()
            self._downloads.hold()
            self.tell("Moving the models…")
            self._tasks.run(
                work, end, fail, lambda: end("The move was cancelled, and the models stay where they were.")
            )

    def _reporter(self) -> Callable[[str, float], None]:
        reported_at = 0.0

        def show(step: str, fraction: float) -> None:
            self.fraction = max(fraction, self.fraction)
            self.tell(f"Moving the models · {step}")

        def report(step: str, fraction: float) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
                reported_at = time.monotonic()
                self._tasks.post(lambda: show(step, fraction))

        return report
