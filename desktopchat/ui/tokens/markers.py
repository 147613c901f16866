"""Special tokens in text that is being typed."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QKeyEvent, QSyntaxHighlighter, QTextCharFormat, QTextDocument
from PySide6.QtWidgets import QFrame, QLineEdit, QListWidget, QWidget

from desktopchat.prompt.markers import Markers
from desktopchat.ui import theme
from desktopchat.ui.fields import ENTER_KEYS, utf16_length
from desktopchat.ui.widgets import column

_MOST_LISTED = 300


class MarkerHighlighter(QSyntaxHighlighter):
    def __init__(self, document: QTextDocument) -> None:
        super().__init__(document)
        self._known: Mapping[str, int] = {}
        self._markers = Markers({})

    def set_markers(self, markers: Mapping[str, int]) -> None:
        if markers is not self._known and (markers or self._known):
            self._known, self._markers = markers, Markers(markers)
            self.rehighlight()

    def highlightBlock(self, text: str) -> None:
        chip = QTextCharFormat()
        chip.setForeground(QColor(theme.colours().keyword))
        chip.setBackground(theme.translucent(theme.colours().keyword, 0.16))
        for position, name in self._markers.find(text):
            self.setFormat(utf16_length(text[:position]), utf16_length(name), chip)


class MarkerPicker(QFrame):
    """A searchable list of special tokens, which opens at once beside `anchor`."""

    def __init__(self, markers: Mapping[str, int], anchor: QWidget, on_pick: Callable[[str], object]) -> None:
        super().__init__(anchor.window(), Qt.WindowType.Popup)
        self.setObjectName("card")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._on_pick = on_pick
        self._names: list[str] = []
        # Placeholders outnumber the useful ones by far.
        self._markers = sorted(markers.items(), key=lambda item: any(character.isdigit() for character in item[0]))
        self.search = QLineEdit(placeholderText="Search by name or id")
        self.search.setAccessibleName("Search special tokens")
        self._list = QListWidget()
        self._list.setAccessibleName("Special tokens")
        self.setLayout(column(self.search, self._list, margins=8))
        self.search.textChanged.connect(self._filter)
        self._list.itemClicked.connect(self._pick)
        self._filter("")
        self.resize(340, 300)
        corner, screen = anchor.mapToGlobal(anchor.rect().topLeft()), anchor.screen().availableGeometry()
        self.move(min(corner.x(), screen.right() - self.width()), max(corner.y() - self.height(), screen.top()))
        self.show()
        self.search.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in ENTER_KEYS:
            self._pick()
        elif event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            step = 1 if event.key() == Qt.Key.Key_Down else -1
            self._list.setCurrentRow(min(max(self._list.currentRow() + step, 0), self._list.count() - 1))
        else:
            super().keyPressEvent(event)

    def _filter(self, text: str) -> None:
        found = [(name, token) for name, token in self._markers if text.casefold() in f"{name} {token}".casefold()]
        self._names = [name for name, _ in found[:_MOST_LISTED]]
        self._list.clear()
        self._list.addItems([f"{name}   ({token})" for name, token in found[:_MOST_LISTED]])
        self._list.setCurrentRow(0)

    def _pick(self) -> None:
        if self._names:
            self.close()
            self._on_pick(self._names[self._list.currentRow()])
