"""Imports, exports and conversions that run while the window stays alive."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QObject, Signal

from desktopchat.core.errors import AppError
from desktopchat.core.stopping import StopFlag
from desktopchat.core.tree import WholeChat
from desktopchat.core.units import counted
from desktopchat.store.chats import ChatStore
from desktopchat.viewmodels.workspace import Workspace

if TYPE_CHECKING:
    from desktopchat.exchange.importing import ImportReport

T = TypeVar("T")
Progress = Callable[[float], None]
PdfWriter = Callable[[Path, Iterable[WholeChat]], None]


class Transfers(QObject):
    changed = Signal()
    # A summary, and a line for each thing that went wrong.
    reported = Signal(str, list)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self._stop = StopFlag()
        self.label = ""
        self.fraction = 0.0

    def cancel(self) -> None:
        self._stop.set()

    def import_files(self, paths: list[Path]) -> None:
        def work(store: ChatStore, progress: Progress) -> "ImportReport":
            from desktopchat.exchange.importing import import_files

            return import_files(store, paths, progress, self._stop)

        def done(report: "ImportReport") -> None:
            if len(report.added) == 1:
                self._workspace.open_chat(report.added[0])
            self.reported.emit(str(report), report.problems)

        self._run("Importing chats", work, done)

    def export(self, chat_ids: list[str] | None, format_name: str, path: Path, write_pdf: PdfWriter) -> None:
        """None stands for all chats."""
        problems: list[str] = []
        expected, written = len(chat_ids or self._workspace.chats.summaries), 0

        def work(store: ChatStore, progress: Progress) -> None:
            from desktopchat.exchange.exporting import FORMATS, load_chats, write_file

            def chats() -> Iterator[WholeChat]:
                nonlocal written
                for whole in load_chats(store, chat_ids, form, problems):
                    self._stop.check()
                    progress(written / expected)
                    written += 1
                    yield whole

            form = FORMATS[format_name]
            write_file(path, form.write(chats())) if form.write else write_pdf(path, chats())

        if unsaved := self._workspace.unsaved:
            problems.append(f"The latest changes are not in the export. {unsaved[0].save_problem}")
        self._run(
            "Exporting",
            work,
            lambda _: self.reported.emit(f"Exported {counted(written, 'chat')} to {path.name}.", problems),
        )

    def convert(self, folder: Path) -> None:
        def work(_store: ChatStore, progress: Progress) -> Path:
            from desktopchat.library.convert import convert_folder

            return convert_folder(folder, self._workspace.services.folders.models, progress, self._stop)

        self._run(f"Converting {folder.name}", work, lambda path: self._workspace.adopt_model(str(path)))

    def _run(self, label: str, work: Callable[[ChatStore, Progress], T], done: Callable[[T], object]) -> None:
        if self.label:
            self._workspace.complain(f"Wait for this to finish first: {self.label}.")
            return
        tasks, reported_at = self._workspace.services.tasks, 0.0
        self._stop = StopFlag()

        def progress(fraction: float) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at > 0.1:
                reported_at = time.monotonic()
                tasks.post(lambda: self._show(label, fraction))

        def succeed(result: T) -> None:
            self._show("", 0)
            self._workspace.reload()
            done(result)

        def fail(error: AppError) -> None:
            self._show("", 0)
            self._workspace.reload()
            if str(error):
                self._workspace.complain(error)

        self._show(label, 0)
        tasks.run_with_store(lambda store: work(store, progress), succeed, fail)

    def _show(self, label: str, fraction: float) -> None:
        self.label, self.fraction = label, fraction
        self.changed.emit()
