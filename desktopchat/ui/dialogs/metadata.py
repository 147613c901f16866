"""Everything in a model file's header."""

from pathlib import Path

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QDialog, QHeaderView, QLineEdit, QTreeWidget, QTreeWidgetItem, QWidget

from desktopchat.core.errors import AppError
from desktopchat.core.units import counted
from desktopchat.library.header import Array, read_header
from desktopchat.ui import theme
from desktopchat.ui.fields import TextBox
from desktopchat.ui.notices import Notice
from desktopchat.ui.widgets import Button, column, row
from desktopchat.viewmodels.tasks import Tasks

_CELL_CHARACTERS, _BOX_CHARACTERS = 200, 50_000


def _as_text(value: object) -> str:
    if isinstance(value, Array):
        return f"A list of {counted(value.length, 'value')}"
    # Seven digits are all that a 32-bit number holds.
    return f"{value:.7g}" if isinstance(value, float) else str(value)


class MetadataDialog(QDialog):
    def __init__(self, path: Path, name: str, tasks: Tasks, parent: QWidget) -> None:
        super().__init__(parent.window())
        self.setWindowTitle(f"Metadata of {name}")
        self._values: dict[str, str] = {}
        self._is_reading, self._is_closed = True, False
        self.filter = QLineEdit(placeholderText="Filter by key or value", clearButtonEnabled=True)
        self.filter.setAccessibleName("Filter the metadata")
        self.tree = QTreeWidget()
        self.tree.setRootIsDecorated(False)
        self.tree.setUniformRowHeights(True)
        self.tree.setAccessibleName("Metadata")
        self.tree.setHeaderLabels(["Key", "Value"])
        self.tree.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.value, self.notice = TextBox("The whole value", "Select a key to see its whole value."), Notice()
        self.value.setReadOnly(True)
        self.value.setFont(theme.code_font())
        self.value.setTextInteractionFlags(Qt.TextInteractionFlag.TextBrowserInteraction)
        buttons = row(Button("Copy all", self._copy, icon="copy"), None, Button("Close", self.reject))
        self.setLayout(column(self.filter, self.notice, (self.tree, 3), (self.value, 1), buttons, margins=16))
        self.resize(QSize(720, 520).boundedTo(parent.window().size()))
        self.filter.textChanged.connect(self._list)
        self.tree.currentItemChanged.connect(self._show_value)
        self.finished.connect(self._close)
        tasks.run(lambda: read_header(path).values, self._show_values, self._show_values)

    def _show_values(self, answer: dict[str, object] | AppError) -> None:
        self._is_reading = False
        if self._is_closed:
            self.deleteLater()
        elif isinstance(answer, AppError):
            self.notice.show_notice(str(answer), "error")
        else:
            self._values = {key: _as_text(value) for key, value in answer.items()}
            self._list()

    def _close(self) -> None:
        self._is_closed = True
        # The reading task still has to find it.
        if not self._is_reading:
            self.deleteLater()

    def _list(self) -> None:
        wanted = self.filter.text().strip().casefold()
        cells = ([key, " ".join(text[:_CELL_CHARACTERS].split())] for key, text in self._values.items())
        self.tree.clear()
        self.tree.addTopLevelItems([QTreeWidgetItem(each) for each in cells if wanted in " ".join(each).casefold()])

    def _show_value(self, item: QTreeWidgetItem | None) -> None:
        text = self._values[item.text(0)] if item else ""
        self.value.setPlainText(text[:_BOX_CHARACTERS] + "…" * (len(text) > _BOX_CHARACTERS))

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText("\n".join(f"{key}: {text}" for key, text in self._values.items()))
