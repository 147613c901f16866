"""The models on this machine."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QMenu, QWidget

from desktopchat.core.settings import OWN_TEMPLATE
from desktopchat.core.units import format_bytes
from desktopchat.library.listing import OPENED_SOURCE, OWN_SOURCE, Entry
from desktopchat.ui.dialogs import files
from desktopchat.ui.dialogs.questions import confirm
from desktopchat.ui.dialogs.table import Table
from desktopchat.ui.widgets import Button, add_action, column, label, pop_up, restyle, row
from desktopchat.viewmodels.services import Services


class LocalModels(QWidget):
    chosen = Signal(str)
    conversion_requested = Signal(object)

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._library, self._settings = services.library, services.settings
        self._entries: list[Entry] = []
        self.table = Table("Models on this machine", "Name", "Size", "Quant", "Context", "Template", "From")
        self.details = label(look="caption", wrap=True)
        self.chat_button = Button("Chat with it", self._choose, "primary")
        self.remove_button = Button("Delete", self._remove)
        self._reveal = Button("Show in folder", self._show_in_folder)
        add = Button("Add…", lambda: pop_up(add, self._fill_add_menu), icon="plus")
        buttons = row(add, None, self._reveal, self.remove_button, self.chat_button)
        self.setLayout(column((self.table, 1), self.details, buttons))
        self.table.currentItemChanged.connect(self._describe)
        self.table.itemActivated.connect(self._choose)
        self._library.entries_changed.connect(self._list)
        self._settings.model_changed.connect(self._list)
        self._list()

    @property
    def _entry(self) -> Entry | None:
        return self._entries[self.table.current_row] if 0 <= self.table.current_row < len(self._entries) else None

    def _list(self) -> None:
        path = self._entry.path if self._entry else self._settings.preferences.last_model
        self._entries = self._library.entries
        current = next((index for index, entry in enumerate(self._entries) if entry.path == path), 0)
        self.table.show_rows(list(map(self._cells, self._entries)), [bool(e.problem) for e in self._entries], current)
        self._describe()

    def _cells(self, entry: Entry) -> list[str]:
        if not (file := entry.file) or entry.problem:
            return [entry.name, "", "", "", "Cannot chat", entry.source]
        chosen = self._settings.for_model(entry.path).template
        template = chosen[:20] if chosen != OWN_TEMPLATE or file.template_source else "None"
        return [
            entry.name,
            format_bytes(file.size),
            file.quantisation,
            f"{file.trained_context:,}",
            template,
            entry.source,
        ]

    def _describe(self) -> None:
        entry = self._entry
        nothing = "No models yet. Get one above, add a file or a folder, or drop a GGUF file on the window."
        self.details.setText(entry.problem or entry.path if entry else nothing)
        restyle(self.details, "look", "error" if entry and entry.problem else "caption")
        self.chat_button.setEnabled(bool(entry and not entry.problem))
        self._reveal.setEnabled(entry is not None)
        self.remove_button.setText("Remove from list" if entry and entry.source == OPENED_SOURCE else "Delete")
        self.remove_button.setEnabled(bool(entry and entry.source in (OWN_SOURCE, OPENED_SOURCE)))

    def _choose(self) -> None:
        if self._entry and not self._entry.problem:
            self.chosen.emit(self._entry.path)

    def _show_in_folder(self) -> None:
        if self._entry:
            QDesktopServices.openUrl(QUrl.fromLocalFile(Path(self._entry.path).parent))

    def _remove(self) -> None:
        if (entry := self._entry) and entry.source == OWN_SOURCE:
            question = f"Delete {entry.name} from the disk? Its chats stay."
            confirm(self, "Delete model", question, "Delete", partial(self._library.delete, entry.path))
        elif entry:
            self._library.forget(entry.path)

    def _fill_add_menu(self, menu: QMenu) -> None:
        folders = self._settings.preferences.model_folders

        def set_folders(*paths: str) -> None:
            self._settings.change(model_folders=tuple(dict.fromkeys(paths)))

        def add_folder() -> None:
            files.choose_folder(self, "Add a folder of models", lambda path: set_folders(*folders, str(path)))

        def convert() -> None:
            files.choose_folder(self, "Choose a folder with model.safetensors", self.conversion_requested.emit)

        add_action(menu, "A GGUF file…", lambda: files.choose_model(self, self._library.remember))
        add_action(menu, "A folder of GGUF files…", add_folder)
        add_action(menu, "A safetensors folder to convert…", convert)
        menu.addSeparator()
        for folder in folders:
            add_action(
                menu, f"Stop listing {folder}", partial(set_folders, *(other for other in folders if other != folder))
            )
