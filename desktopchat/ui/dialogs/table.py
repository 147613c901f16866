from collections.abc import Sequence
from itertools import zip_longest

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from desktopchat.ui import theme
from desktopchat.ui.widgets import as_tooltip


class Table(QTreeWidget):
    """Rows of text under headings. The first column takes the spare room."""

    def __init__(self, name: str, *headings: str) -> None:
        super().__init__()
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAccessibleName(name)
        self.set_headings(headings)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.header().setStretchLastSection(False)

    def set_headings(self, headings: Sequence[str]) -> None:
        self.setColumnCount(len(headings))
        self.setHeaderLabels(headings)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    @property
    def current_row(self) -> int:
        return self.currentIndex().row()

    def show_rows(self, rows: Sequence[Sequence[str]], dimmed: Sequence[bool] = (), current: int = -1) -> None:
        with QSignalBlocker(self):
            self.clear()
        items = [QTreeWidgetItem(list(cells)) for cells in rows]
        for item, is_dimmed in zip_longest(items, dimmed):
            item.setToolTip(0, as_tooltip(item.text(0)))
            for place in range(self.columnCount() if is_dimmed else 0):
                item.setForeground(place, QColor(theme.colours().muted))
        self.addTopLevelItems(items)
        if 0 <= current < len(items):
            self.setCurrentItem(items[current])
