"""The top bar's choice of model: those that are loaded, the others, and below a line what else can be done."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPointF, QRect, QSize, Qt, QTimer
from PySide6.QtGui import QColor, QFontMetrics, QKeyEvent, QPainter, QStandardItemModel
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from desktopchat.ui import icons, theme
from desktopchat.ui.fields import Choice
from desktopchat.ui.tags import small_font
from desktopchat.ui.widgets import as_tooltip

Index = QModelIndex | QPersistentModelIndex
_OPENING_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_Space, Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_F4)
_WIDTH_IN_LINES = 27


class Line(NamedTuple):
    """Without a value it is a heading, and without a text too, a rule."""

    text: str = ""
    value: object = None
    detail: str = ""
    icon: str = ""
    is_loaded: bool = False


class ModelPicker(Choice):
    def __init__(self) -> None:
        super().__init__("Model")
        self.lines: list[Line] = []
        self._wanted: tuple[Sequence[Line], object] = ((), None)
        self.setPlaceholderText("Choose a model")
        self.setMaxVisibleItems(20)
        self.setItemDelegate(_Painter(self))

    def show_lines(self, lines: Sequence[Line], current: object) -> None:
        self._wanted = (lines, current)
        self._catch_up()

    def showPopup(self) -> None:
        self._catch_up()
        self.view().setMinimumWidth(_WIDTH_IN_LINES * self.fontMetrics().lineSpacing())
        super().showPopup()

    def hidePopup(self) -> None:
        super().hidePopup()
        # Later, since Qt has yet to say which line was picked.
        QTimer.singleShot(0, self, self._catch_up)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """In a closed box, Qt would pick each line that a key passes, and so load its model."""
        if event.key() in _OPENING_KEYS:
            self.showPopup()
        else:
            event.ignore()

    def _catch_up(self) -> None:
        """Lines must not shift under the pointer."""
        if self.view().isVisible():
            return
        lines, current = self._wanted
        if list(lines) != self.lines:
            self.lines = list(lines)
            self.set_options((line.text, line.value) for line in lines)
            model = self.model()
            assert isinstance(model, QStandardItemModel)
            for index, line in enumerate(lines):
                item = model.item(index)
                item.setEnabled(line.value is not None)
                item.setToolTip(as_tooltip(line.text if line.detail else ""))
                item.setAccessibleText(", ".join(filter(None, [line.text, line.detail, "loaded" * line.is_loaded])))
        self.show_value(current)


class _Painter(QStyledItemDelegate):
    def __init__(self, picker: ModelPicker) -> None:
        super().__init__(picker)
        self._picker = picker

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        line = self._picker.lines[index.row()]
        return QSize(1, option.fontMetrics.height() + (8 if line.value is None else 12) if line.text else 9)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        line, colours = self._picker.lines[index.row()], theme.colours()
        inside = option.rect.adjusted(8, 0, -8, 0)
        painter.save()
        if not line.text:
            painter.fillRect(QRect(inside.left(), inside.center().y(), inside.width(), 1), QColor(colours.strong_line))
        elif line.value is None:
            painter.setFont(small_font())
            painter.setPen(QColor(colours.muted))
            painter.drawText(inside, Qt.AlignmentFlag.AlignVCenter, line.text)
        else:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            if option.state & QStyle.StateFlag.State_Selected:
                painter.setBrush(QColor(colours.tint))
                painter.drawRoundedRect(option.rect, 5, 5)
            self._paint_choice(painter, inside, line, index.row() == self._picker.currentIndex())
        painter.restore()

    def _paint_choice(self, painter: QPainter, inside: QRect, line: Line, is_current: bool) -> None:
        colours, side = theme.colours(), icons.size().width()
        mark = QRect(inside.left(), inside.center().y() - side // 2 + 1, side, side)
        if line.icon or is_current:
            icons.icon(line.icon or "check", colours.muted if line.icon else colours.accent).paint(painter, mark)
        details = QFontMetrics(small_font()).horizontalAdvance(line.detail)
        if line.is_loaded:
            painter.setBrush(QColor(colours.string))
            painter.drawEllipse(QPointF(inside.right() - details - 9, inside.center().y() + 1), 3.5, 3.5)
        room = inside.adjusted(side + 8, 0, -details - 20, 0)
        painter.setFont(self._picker.font())
        painter.setPen(QColor(colours.text))
        text = painter.fontMetrics().elidedText(" ".join(line.text.split()), Qt.TextElideMode.ElideMiddle, room.width())
        painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, text)
        painter.setFont(small_font())
        painter.setPen(QColor(colours.muted))
        painter.drawText(inside, Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, line.detail)
