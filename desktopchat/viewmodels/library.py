"""The models on this machine, and which one the engine holds."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from desktopchat.core.events import Event, Loaded, Loading, Surveyed, Unloaded
from desktopchat.core.machine import Footprint, Machine
from desktopchat.core.settings import Preferences
from desktopchat.library import crashes
from desktopchat.library.listing import Entry, delete_model, list_models
from desktopchat.library.model_file import model_name, parts_of
from desktopchat.paths import Folders
from desktopchat.viewmodels.settings import Settings
from desktopchat.viewmodels.tasks import Tasks
from desktopchat.viewmodels.worker import Ended, EngineWorker, Job, Work


class Library(QObject):
    entries_changed = Signal()
    engine_changed = Signal()
    deleted = Signal(str)

    def __init__(self, folders: Folders, settings: Settings, worker: EngineWorker, tasks: Tasks) -> None:
        super().__init__(settings)
        self._folders = folders
        self._settings = settings
        self._worker = worker
        self._tasks = tasks
        self._scans = 0
        self._crashed = crashes.crashed_models(folders.running)
        self.entries: list[Entry] = []
        self.machine: Machine | None = None
        self.footprints: dict[str, Footprint] = {}
        self.loaded: Loaded | None = None
        # The model that is on its way in, and how far along.
        self.loading: tuple[str, float] | None = None
        worker.happened.connect(self._follow_engine)
        settings.preferences_changed.connect(self._rescan_if_needed)

    def entry(self, path: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.path == path), None)

    def name_of(self, path: str) -> str:
        return entry.name if (entry := self.entry(path)) else model_name(path)

    def rescan(self) -> None:
        self._scans += 1
        scan, preferences = self._scans, self._settings.preferences

        def show(entries: list[Entry]) -> None:
            if scan == self._scans and entries != self.entries:
                self.entries = entries
                self.entries_changed.emit()

        self._tasks.run(lambda: list_models(self._folders, preferences), show)

    def remember(self, path: str) -> None:
        """Keeps a file from anywhere in the list."""
        if not self.entry(path):
            opened = self._settings.preferences.opened_models
            self._settings.change(opened_models=tuple(dict.fromkeys([*opened, path])))

    def forget(self, path: str) -> None:
        opened = self._settings.preferences.opened_models
        self._settings.change(
            opened_models=tuple(other for other in opened if parts_of(Path(other))[0] != parts_of(Path(path))[0])
        )

    def delete(self, path: str) -> None:
        def done(_result: None) -> None:
            self.rescan()
            self.deleted.emit(path)

        def delete_files(_error: object = None) -> None:
            self._tasks.run(lambda: delete_model(Path(path), self._folders), done)

        if path in (self.loaded and self.loaded.path, self.loading and self.loading[0]):
            # Windows cannot delete a file that is mapped.
            self._worker.submit(Job(Work.UNLOAD, on_end=delete_files))
        else:
            delete_files()

    def unload(self) -> None:
        self._worker.stop_reading_ahead()
        self._worker.submit(Job(Work.UNLOAD))

    def survey(self) -> None:
        if self.machine is None:
            self._worker.submit(Job(Work.SURVEY, slot="survey"))

    def crashed_last_time(self, path: str) -> bool:
        return path in self._crashed

    def trust_again(self, path: str) -> None:
        for note in self._crashed.pop(path, ()):
            note.unlink(missing_ok=True)

    def _rescan_if_needed(self, before: Preferences) -> None:
        now = self._settings.preferences
        if (now.model_folders, now.opened_models) != (before.model_folders, before.opened_models):
            self.rescan()

    def _follow_engine(self, job: Job, event: Event | Ended) -> None:
        if isinstance(event, Loading) and job.request:
            self.loading = (job.request.chat.model, event.fraction)
        elif isinstance(event, Surveyed):
            self.machine = event.machine
            self.footprints |= {event.path: event.footprint} if event.footprint else {}
        elif isinstance(event, Loaded) and event is not self.loaded:
            self.loaded, self.loading = event, None
        elif isinstance(event, Unloaded):
            self.loaded = None
        elif isinstance(event, Ended) and self.loading:
            self.loading = None
        else:
            return
        self.engine_changed.emit()
