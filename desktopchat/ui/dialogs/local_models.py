"""The models on this machine."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QDateTime, QLocale, Qt, QUrl, Signal
from PySide6.QtGui import QDesktopServices, QKeyEvent, QShortcut, QShowEvent
from PySide6.QtWidgets import QComboBox, QLineEdit, QMenu, QWidget

from desktopchat.core.settings import OWN_TEMPLATE
from desktopchat.core.units import format_bytes
from desktopchat.library.abilities import Ability
from desktopchat.library.descriptions import format_parameters, good_for
from desktopchat.library.listing import OPENED_SOURCE, OWN_SOURCE, Entry
from desktopchat.library.placement import Fit
from desktopchat.library.quantisations import quality_of, quantisation_in
from desktopchat.ui.dialogs import files
from desktopchat.ui.dialogs.folder_bar import FolderBar
from desktopchat.ui.dialogs.model_details import Details, DetailsCard
from desktopchat.ui.dialogs.questions import confirm
from desktopchat.ui.dialogs.table import Row, Table
from desktopchat.ui.fields import Choice
from desktopchat.ui.model_wording import ability_tags, fit_sentence, fit_tag
from desktopchat.ui.tags import Tag
from desktopchat.ui.widgets import Button, IconButton, add_action, column, pop_up, row
from desktopchat.viewmodels.services import Services

_ORDERS: dict[str, Callable[[Entry], str | float]] = {
    "By name": lambda entry: entry.name.casefold(),
    "Newest first": lambda entry: -entry.modified,
    "Largest first": lambda entry: -entry.file.size if entry.file else 0,
    "Smallest first": lambda entry: entry.file.size if entry.file else 0,
    "By source": lambda entry: entry.source,
}


class LocalModels(QWidget):
    chosen = Signal(str)
    conversion_requested = Signal(object)
    catalogue_requested = Signal()

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._services, self._library, self._settings = services, services.library, services.settings
        self._kinds: dict[str, Callable[[Entry], bool]] = {
            "All models": lambda entry: True,
            "Loaded": lambda entry: entry.path in self._library.loaded,
            "That fit": lambda entry: self._verdict(entry).text in (Fit.GPU, Fit.RAM),
            **{ability.value: partial(_can, ability) for ability in Ability},
            "Cannot chat": lambda entry: bool(entry.problem),
        }
        self.filter = QLineEdit(placeholderText="Filter models", clearButtonEnabled=True)
        self.filter.setAccessibleName("Filter models")
        self.kind = Choice("Show", [(name, name) for name in self._kinds])
        self.order = Choice("Sort", [(name, name) for name in _ORDERS])
        for choice in (self.kind, self.order):
            choice.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
            choice.setMinimumWidth(choice.sizeHint().width() + 8)
            choice.picked.connect(self._list)
        add = Button("Add…", lambda: pop_up(add, self._fill_add_menu), icon="plus")
        self.table = Table("Models on this machine")
        self.chat_button = Button("Chat with it", self._choose, "primary")
        self.remove_button = IconButton("trash", "Delete", self._remove)
        reveal = IconButton("folder", "Show in folder", self._show_in_folder)
        self.details = DetailsCard(
            row(Button("Metadata", self._show_metadata), reveal, self.remove_button, None, self.chat_button, spacing=4)
        )
        self._catalogue = Button("Get a model", self.catalogue_requested.emit, "primary")
        self.folder_bar = FolderBar(services)
        self.setLayout(
            column(
                row((self.filter, 1), self.kind, self.order, add, self._catalogue),
                (row((self.table, 3), (self.details, 2)), 1),
                self.folder_bar,
            )
        )
        QShortcut(Qt.Key.Key_Delete, self.table, self._remove, context=Qt.ShortcutContext.WidgetShortcut)
        self.filter.returnPressed.connect(self.table.setFocus)
        self.table.currentRowChanged.connect(self._describe)
        self.table.opened.connect(self._choose)
        library = self._library
        for signal in (self.filter.textChanged, library.entries_changed, library.engine_changed):
            signal.connect(self._list)
        self._settings.model_changed.connect(self._list)

    def showEvent(self, event: QShowEvent) -> None:
        self._list()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Down and self.filter.hasFocus():
            self.table.setFocus()
        else:
            super().keyPressEvent(event)

    @property
    def _entry(self) -> Entry | None:
        return self._library.entry(self.table.current_key)

    def _list(self) -> None:
        if not self.isVisible():
            return
        words, order = self.filter.text().casefold().split(), _ORDERS[self.order.currentText()]
        rows = []
        for entry in sorted(self._library.entries, key=lambda entry: (bool(entry.problem), order(entry))):
            line = self._row(entry)
            text = f"{line.spoken} {entry.file.architecture if entry.file else ''} {entry.source}".casefold()
            if self._kinds[self.kind.currentText()](entry) and all(word in text for word in words):
                rows.append(line)
        nothing = "No models yet. Get one, add a file or a folder, or drop a GGUF file on the chat."
        nothing = "No model matches. Try fewer words, or show all models." if self._library.entries else nothing
        self.table.show_rows(rows, self.table.current_key or self._settings.preferences.last_model, nothing)
        self._catalogue.setVisible(not self._library.entries)
        self._describe()

    def _verdict(self, entry: Entry) -> Tag:
        if entry.problem or not entry.file:
            # A projector lies beside many a model, and is no cause for alarm.
            return Tag("Cannot chat", "plain" if "mmproj" in entry.name.lower() else "bad")
        return fit_tag(entry.file.size, self._library.empty_machine)

    def _row(self, entry: Entry) -> Row:
        file = entry.file
        parts = [format_parameters(file.parameters)] if file and file.parameters else []
        return Row(
            key=entry.path,
            title=entry.name,
            subtitle=" · ".join([*parts, entry.source]),
            size=format_bytes(file.size) if file else "",
            verdict=self._verdict(entry),
            state=Tag("Loaded", "good") if entry.path in self._library.loaded else None,
            tags=ability_tags(entry.abilities),
            is_dimmed=bool(entry.problem),
        )

    def _describe(self) -> None:
        entry = self._entry
        self.details.setVisible(entry is not None)
        if entry:
            self.details.show_details(self._details(entry))
            self.chat_button.setEnabled(not entry.problem)
            self.remove_button.become(
                *(("trash", "Delete") if entry.source == OWN_SOURCE else ("close", "Remove from list"))
            )
            self.remove_button.setVisible(entry.source in (OWN_SOURCE, OPENED_SOURCE))

    def _details(self, entry: Entry) -> Details:
        place = (("From", entry.source), ("File", entry.path))
        if not (file := entry.file) or entry.problem:
            return Details(entry.name, problem=entry.problem, facts=place)
        template = self._settings.for_model(entry.path).template
        quantisation = quantisation_in(entry.name) or file.quantisation
        facts = (
            ("Parameters", format_parameters(file.parameters)),
            ("Quantisation", quantisation and f"{quantisation}, {quality_of(quantisation).lower()}"),
            ("Context", f"{file.trained_context:,} tokens" if file.trained_context else ""),
            ("Architecture", file.architecture),
            ("Template", template if template != OWN_TEMPLATE or file.template_source else "None"),
            ("Modified", QLocale().toString(QDateTime.fromSecsSinceEpoch(int(entry.modified)), "d MMM yyyy")),
        )
        about = f"{good_for(entry.name, file.parameters)} {fit_sentence(file.size, self._library.empty_machine)}"
        return Details(entry.name, about.strip(), abilities=entry.abilities, facts=facts + place)

    def _choose(self) -> None:
        if self._entry and not self._entry.problem:
            self.chosen.emit(self._entry.path)

    def _show_metadata(self) -> None:
        from desktopchat.ui.dialogs.metadata import MetadataDialog

        if entry := self._entry:
            MetadataDialog(Path(entry.path), entry.name, self._services.tasks, self).open()

    def _show_in_folder(self) -> None:
        if self._entry:
            QDesktopServices.openUrl(QUrl.fromLocalFile(Path(self._entry.path).parent))

    def _remove(self) -> None:
        if (entry := self._entry) and entry.source == OWN_SOURCE:
            question = f"Delete {entry.name} from the disk? Its chats stay."
            confirm(self, "Delete model", question, "Delete", partial(self._library.delete, entry.path))
        elif entry and entry.source == OPENED_SOURCE:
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


def _can(ability: Ability, entry: Entry) -> bool:
    return ability in entry.abilities
