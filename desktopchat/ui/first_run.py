"""The choice of a first model. Nothing here uses the network before a click."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QFrame, QWidget

from desktopchat.core.errors import AppError
from desktopchat.core.offers import Offer
from desktopchat.core.units import counted, format_bytes
from desktopchat.library.catalogue import Starter, best_starter, starters
from desktopchat.ui.dialogs import files
from desktopchat.ui.model_wording import fit_sentence
from desktopchat.ui.notices import Notice
from desktopchat.ui.tags import Tag, Tags
from desktopchat.ui.widgets import Action, Button, column, label, restyle, row
from desktopchat.viewmodels.workspace import Workspace


class _Card(QFrame):
    def __init__(self, download: Action) -> None:
        super().__init__()
        self.setObjectName("card")
        self.title, self.tags, self.about = label(look="heading"), Tags(), label(look="muted", wrap=True)
        self.button = Button("Download", download)
        top = row(self.title, (self.tags, 1), self.button)
        self.setLayout(column(top, self.about, spacing=4, margins=(14, 10, 10, 12)))

    def offer(self, starter: Starter, tag: Tag, about: str, is_first_choice: bool) -> None:
        self.title.setText(starter.title)
        self.tags.show_tags([tag])
        self.about.setText(about)
        self.button.setText(f"Download {format_bytes(starter.size)}")
        self.button.setAccessibleName(f"Download {starter.title}")
        restyle(self.button, "look", "primary" if is_first_choice else "")


class FirstRun(QWidget):
    # With the page of the Models window to show.
    models_requested = Signal(int)
    failed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._library, self._downloads = workspace.services.library, workspace.services.downloads
        self._tasks, self._has_appeared = workspace.services.tasks, False
        self._toy = starters()[0]
        self._best: Starter | None = None
        self._asking: set[Starter] = set()
        self._unreachable: set[Starter] = set()
        self.best = _Card(lambda: self._download(self._best or self._toy))
        self.quick = _Card(partial(self._download, self._toy))
        self.best.title.setText("The best model for this machine")
        self.best.about.setText("Looking at its memory and graphics card…")
        self.notice = Notice()
        self._found = Button("", lambda: self.models_requested.emit(0), "primary")
        others = row(
            None,
            Button("Browse other models", lambda: self.models_requested.emit(1), "quiet", "search"),
            Button("Open a GGUF file…", lambda: files.choose_model(self, workspace.use_model), "quiet", "folder"),
            None,
        )
        self.setLayout(column(self._found, self.best, self.notice, self.quick, others))
        for signal in (self._library.entries_changed, self._library.engine_changed, self._downloads.changed):
            signal.connect(self._refresh)
        self._refresh()

    def paintEvent(self, event: QPaintEvent) -> None:
        # Surveying starts a process, which must not hold up the window.
        if not self._has_appeared:
            self._has_appeared = True
            self._tasks.post(self._library.survey)

    def _refresh(self) -> None:
        machine, toy = self._library.empty_machine, self._toy
        best = self._best = best_starter(machine) if machine else None
        found = sum(not entry.problem for entry in self._library.entries)
        self._found.setText(f"Choose from {counted(found, 'model')} on this machine")
        self._found.setVisible(bool(found))
        item = self._downloads.item_from(best.repository) if best else None
        has_failed = best in self._unreachable or bool(item and item.error)
        is_open = not (found or any(not each.error for each in self._downloads.items))
        if best:
            about = f"{best.about} {fit_sentence(best.size, machine)}"
            self.best.offer(best, Tag("Best for this machine", "accent"), about, is_open and not has_failed)
        role = "Try this instead" if has_failed else "While you wait" if item else "Quick try"
        self.quick.offer(toy, Tag(role, "accent" if has_failed else "plain"), toy.about, is_open and has_failed)
        self.best.setVisible(not best or self._is_wanted(best))
        self.quick.setVisible(toy is not best and self._is_wanted(toy))
        self.best.button.setEnabled(best is not None and best not in self._asking)
        self.quick.button.setEnabled(toy not in self._asking)

    def _is_wanted(self, starter: Starter) -> bool:
        is_installed = any(entry.starter == starter for entry in self._library.entries)
        return not (is_installed or self._downloads.item_from(starter.repository))

    def _download(self, starter: Starter) -> None:
        def answered(answer: Offer | AppError) -> None:
            self._asking.discard(starter)
            if isinstance(answer, Offer):
                self._unreachable.discard(starter)
                self.notice.show_notice("")
                self._downloads.add(answer, first=starter is self._toy)
            else:
                self._unreachable.add(starter)
                self.notice.show_notice(str(answer), "error")
                self.failed.emit()
            self._refresh()

        self._asking.add(starter)
        self.notice.show_notice(f"Looking for {starter.title} on Hugging Face…")
        self._refresh()
        self._downloads.ask_hub(starter.find_on, answered, answered)
