"""The download queue. It survives a restart, paused: the network is only used when the user asks."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QObject, Signal

from desktopchat.core.errors import AppError
from desktopchat.core.files import replacing
from desktopchat.core.offers import Offer
from desktopchat.core.stopping import StopFlag
from desktopchat.core.units import format_bytes, format_duration
from desktopchat.library.download import DOWNLOADING, Download, Progress
from desktopchat.paths import Folders
from desktopchat.viewmodels.settings import Settings
from desktopchat.viewmodels.tasks import Tasks

if TYPE_CHECKING:
    from desktopchat.library.hub import Hub

T = TypeVar("T")
_SECONDS_BETWEEN_REPORTS = 0.2
_SPEED_SAMPLES = 25


class State(Enum):
    WAITING = auto()
    RUNNING = auto()
    PAUSED = auto()


@dataclass(eq=False)
class Item:
    download: Download
    state: State
    progress: Progress
    error: str = ""
    stop: StopFlag = field(default_factory=StopFlag)
    samples: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_SPEED_SAMPLES))

    @property
    def fraction(self) -> float:
        return self.progress.fraction

    @property
    def status(self) -> str:
        stage, done, total, _ = self.progress
        if self.error or self.state is State.WAITING:
            return "Stopped" if self.error else "Waiting"
        if stage != DOWNLOADING:
            return "Paused" if self.state is State.PAUSED else f"{stage}…"
        parts = ["Paused"] * (self.state is State.PAUSED) + [f"{format_bytes(done)} of {format_bytes(total)}"]
        if self.state is State.RUNNING and len(self.samples) > 1:
            (first_time, first_done), (last_time, last_done) = self.samples[0], self.samples[-1]
            if (speed := (last_done - first_done) / (last_time - first_time)) > 0:
                parts += [f"{format_bytes(speed)}/s", f"{format_duration((total - done) / speed)} left"]
        return " · ".join(parts)


class Downloads(QObject):
    changed = Signal()
    finished = Signal(str)

    def __init__(self, folders: Folders, settings: Settings, tasks: Tasks) -> None:
        super().__init__(settings)
        self._folders = folders
        self._settings = settings
        self._tasks = tasks
        self._active: Item | None = None
        self._is_held = False
        # Those whose bytes are still to be discarded, once the folder is at rest.
        self._cancelled: list[Offer] = []
        self.items = [self._item(offer, State.PAUSED) for offer in settings.preferences.downloads]

    def ask_hub(
        self,
        question: Callable[["Hub"], T],
        on_result: Callable[[T], object],
        on_error: Callable[[AppError], object],
        on_cancel: Callable[[], object] = lambda: None,
    ) -> None:
        def ask() -> T:
            from desktopchat.library.hub import Hub

            return question(Hub(self._folders.hub_token))

        self._tasks.run(ask, on_result, on_error, on_cancel)

    def save_token(self, token: str) -> None:
        with replacing(self._folders.hub_token) as temporary:
            temporary.write_text(token.strip(), "utf-8")

    def item_for(self, offer: Offer) -> Item | None:
        target = self.target_of(offer)
        return next((item for item in self.items if self.target_of(item.download.offer) == target), None)

    def item_from(self, repository: str) -> Item | None:
        return next((item for item in self.items if item.download.offer.repository == repository), None)

    def target_of(self, offer: Offer) -> Path:
        return self._download(offer).target

    def add(self, offer: Offer, first: bool = False) -> None:
        """With `first`, the download under way steps back until this one is done."""
        if not (item := self.item_for(offer)):
            self.items.append(item := self._item(offer, State.PAUSED))
        if first and item is not self._active:
            self.items.sort(key=lambda other: other is not item)
            self._interrupt()
        self.resume(item)

    def pause(self, item: Item) -> None:
        item.state = State.PAUSED
        item.stop.set()
        self.changed.emit()

    def resume(self, item: Item) -> None:
        if item.state is State.PAUSED:
            item.state, item.error = State.WAITING, ""
            self._advance()

    def cancel(self, item: Item) -> None:
        item.stop.set()
        self.items.remove(item)
        if item is not self._active:
            self._discard(item)
        self._advance()

    def hold(self) -> None:
        """Nothing is downloaded until `go_on`, by when the models folder may be another."""
        self._is_held = True
        self._interrupt()
        self.changed.emit()

    def go_on(self) -> None:
        self._is_held = False
        for item in self.items:
            item.download = self._download(item.download.offer)
            item.progress = item.download.progress(item.download.received())
        for offer in self._cancelled:
            self._tasks.run(self._download(offer).discard)
        self._cancelled.clear()
        self._advance()

    def close(self) -> None:
        for item in self.items:
            item.stop.set()

    def _interrupt(self) -> None:
        if self._active and self._active.state is State.RUNNING:
            self._active.state = State.WAITING
            self._active.stop.set()

    def _discard(self, item: Item) -> None:
        if self._is_held:
            self._cancelled.append(item.download.offer)
        else:
            self._tasks.run(item.download.discard)

    def _download(self, offer: Offer) -> Download:
        return Download(offer, self._folders.models_at(self._settings.preferences.models_folder))

    def _item(self, offer: Offer, state: State) -> Item:
        download = self._download(offer)
        return Item(download, state, download.progress(download.received()))

    def _advance(self) -> None:
        self._settings.change(downloads=tuple(item.download.offer for item in self.items))
        item = next((item for item in self.items if item.state is State.WAITING), None)
        if item and not (self._active or self._is_held):
            self._start(item)
        self.changed.emit()

    def _start(self, item: Item) -> None:
        self._active, item.state, item.stop = item, State.RUNNING, StopFlag()
        item.samples.clear()
        reported_at, reported_stage = 0.0, ""

        def show(now: float, progress: Progress) -> None:
            item.progress = progress
            if progress.stage != DOWNLOADING:
                item.samples.clear()
            item.samples.append((now, progress.done))
            self.changed.emit()

        def report(progress: Progress) -> None:
            nonlocal reported_at, reported_stage
            now = time.perf_counter()
            if now - reported_at >= _SECONDS_BETWEEN_REPORTS or progress.stage != reported_stage:
                reported_at, reported_stage = now, progress.stage
                self._tasks.post(lambda: show(now, progress))

        def succeed(path: Path) -> None:
            self._active = None
            self.items = [other for other in self.items if other is not item]
            self._advance()
            self.finished.emit(str(path))

        def end_early(error: AppError | None = None) -> None:
            self._active = None
            item.progress = item.download.progress(item.download.received())
            if item not in self.items:
                self._discard(item)
            elif item.state is State.RUNNING:
                item.state, item.error = State.PAUSED, str(error or "")
            self._advance()

        def fetch(hub: "Hub") -> Path:
            from desktopchat.library.models_folder import folder_to_write

            folder_to_write(self._folders, self._settings.preferences)
            return item.download.run(hub, report, item.stop)

        self.ask_hub(fetch, succeed, end_early, end_early)
