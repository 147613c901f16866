"""The models on this machine, and which of them are loaded."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from desktopchat.backends.pool import Pool
from desktopchat.core.events import Loaded
from desktopchat.core.machine import Footprint, Machine
from desktopchat.core.settings import Preferences
from desktopchat.library.listing import Entry, delete_model, list_models
from desktopchat.library.model_file import model_name, parts_of
from desktopchat.paths import Folders
from desktopchat.viewmodels.settings import Settings
from desktopchat.viewmodels.tasks import Tasks


class Library(QObject):
    entries_changed = Signal()
    engine_changed = Signal()
    deleted = Signal(str)

    def __init__(self, folders: Folders, settings: Settings, pool: Pool, tasks: Tasks) -> None:
        super().__init__(settings)
        self._folders = folders
        self._settings = settings
        self._pool = pool
        self._tasks = tasks
        self._scans = 0
        self.entries: list[Entry] = []
        settings.preferences_changed.connect(self._rescan_if_needed)

    @property
    def machine(self) -> Machine | None:
        return self._pool.machine

    @property
    def footprints(self) -> dict[str, Footprint]:
        return self._pool.footprints

    @property
    def loaded(self) -> dict[str, Loaded]:
        return self._pool.loaded

    @property
    def loading(self) -> dict[str, float]:
        return self._pool.loading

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

        def delete_files() -> None:
            # Windows cannot delete a file that is mapped.
            self._pool.unload(path)
            delete_model(Path(path), self._folders)

        self._tasks.run(delete_files, done)

    def unload(self, path: str) -> None:
        self._tasks.run(lambda: self._pool.unload(path))

    def unload_all(self) -> None:
        for path in self.loaded | self.loading:
            self.unload(path)

    def survey(self) -> None:
        if self.machine is None:
            self._tasks.run(self._pool.survey)

    def _rescan_if_needed(self, before: Preferences) -> None:
        now = self._settings.preferences
        if (now.model_folders, now.opened_models) != (before.model_folders, before.opened_models):
            self.rescan()
