"""Draws the sidebar's rows, and takes the chats that are dragged onto them."""

from PySide6.QtCore import QPoint, QPointF, QRect, QSize, Qt
from PySide6.QtGui import (
    QColor,
    QDrag,
    QDragEnterEvent,
    QDragLeaveEvent,
    QDragMoveEvent,
    QDropEvent,
    QFont,
    QFontMetrics,
    QPainter,
    QTextCharFormat,
    QTextLayout,
)
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from desktopchat.core.chat import ChatSummary
from desktopchat.store.search import Hit, matches
from desktopchat.ui import icons, theme
from desktopchat.ui.paragraphs import utf16_length
from desktopchat.viewmodels.chat_list import UNTITLED, Heading, Index
from desktopchat.viewmodels.workspace import Workspace

_ICON, _INDENT = 16, 22


class ChatListView(QListView):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(uniformItemSizes=True)
        self._chats = workspace.chats
        # The row of the heading that a drop would land under.
        self.drop_target: int | None = None
        self.setMouseTracking(True)
        self.setObjectName("chatList")
        self.setAccessibleName("Chats")
        self.setItemDelegate(_RowPainter(workspace, self))
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setEditTriggers(QListView.EditTrigger.DoubleClicked)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.setDragDropMode(QListView.DragDropMode.DragDrop)
        self.setDropIndicatorShown(False)

    def startDrag(self, actions: Qt.DropAction) -> None:
        """Qt's own picture of the rows would cover the folder that they are dropped on."""
        drag = QDrag(self)
        drag.setMimeData(self._chats.mimeData(self.selectedIndexes()))
        drag.exec(Qt.DropAction.MoveAction)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """Anything else, such as a file, is for the window to take."""
        event.setAccepted(any(map(event.mimeData().hasFormat, self._chats.mimeTypes())))

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        # It scrolls near the edges.
        super().dragMoveEvent(event)
        self._aim_at(self._heading_under(event))
        event.acceptProposedAction()

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        super().dragLeaveEvent(event)
        self._aim_at(None)

    def dropEvent(self, event: QDropEvent) -> None:
        self.dragLeaveEvent(QDragLeaveEvent())
        self._chats.drop(event.mimeData(), self._heading_under(event))
        event.acceptProposedAction()

    def _heading_under(self, event: QDropEvent) -> int | None:
        return self._chats.heading_of(self.indexAt(event.position().toPoint()).row())

    def _aim_at(self, row: int | None) -> None:
        self.drop_target = row
        self.viewport().update()


class _RowPainter(QStyledItemDelegate):
    def __init__(self, workspace: Workspace, view: ChatListView) -> None:
        super().__init__(view)
        self._workspace = workspace
        self._view = view

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        lines = 2 if isinstance(self._workspace.chats.rows[index.row()], Hit) else 1
        return QSize(100, option.fontMetrics.height() * lines + 16)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        row, colours, state, flag = (
            self._workspace.chats.rows[index.row()],
            theme.colours(),
            option.state,
            QStyle.StateFlag,
        )
        rect, font = option.rect.adjusted(0, 1, 0, -1), QFont(option.font)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if isinstance(row, ChatSummary) and row.folder and not row.pinned:
            guide = rect.left() + 10 + _ICON // 2
            painter.fillRect(guide - 1, option.rect.top(), 1, option.rect.height(), QColor(colours.strong_line))
            rect.adjust(_INDENT, 0, 0, 0)
        is_outlined = state & flag.State_HasFocus or index.row() == self._view.drop_target
        if is_outlined or state & flag.State_Selected or (state & flag.State_Enabled and state & flag.State_MouseOver):
            painter.setPen(QColor(colours.accent) if is_outlined else Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.tint if state & flag.State_Selected else colours.hover))
            painter.drawRoundedRect(rect.toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 8, 8)
        rect.adjust(10, 0, -8, 0)
        if isinstance(row, Heading):
            _paint_heading(painter, row, rect, font)
        elif isinstance(row, Hit):
            query, half = self._workspace.chats.query, rect.height() // 2
            _write(painter, row.title or UNTITLED, rect.adjusted(0, 4, 0, -half), font, colours.text, query)
            font.setPointSizeF(font.pointSizeF() * 0.9)
            snippet, query = (row.snippet, query) if row.snippet else ("The title matches", "")
            _write(painter, snippet, rect.adjusted(0, half, 0, -4), font, colours.muted, query)
        else:
            if is_busy := self._workspace.is_busy(row.id):
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(colours.accent))
                painter.drawEllipse(QPoint(rect.right() - 4, rect.center().y() + 1), 3, 3)
            _write(painter, row.title or UNTITLED, rect.adjusted(0, 0, -14 * is_busy, 0), font, colours.text)
        painter.restore()


def _paint_heading(painter: QPainter, heading: Heading, rect: QRect, font: QFont) -> None:
    colours, small = theme.colours(), QFont(font)
    small.setPointSizeF(font.pointSizeF() * 0.88)
    if not heading.is_folder:
        small.setWeight(QFont.Weight.DemiBold)
        _write(painter, heading.title, rect.adjusted(0, 8, 0, 0), small, colours.muted)
        return
    arrow, top = "right" if heading.is_closed else "down", rect.center().y() - _ICON // 2 + 1
    icons.icon("folder", colours.accent).paint(painter, QRect(rect.left(), top, _ICON, _ICON))
    icons.icon(arrow, colours.muted).paint(painter, QRect(rect.right() - _ICON, top, _ICON, _ICON))
    count = f"{heading.chats:,}"
    width = QFontMetrics(small).horizontalAdvance(count) + 4
    count_rect = QRect(rect.right() - _ICON - width - 2, rect.top(), width, rect.height())
    _write(painter, count, count_rect, small, colours.muted)
    _write(painter, heading.title, rect.adjusted(_INDENT, 0, -_ICON - width - 8, 0), font, colours.text)


def _write(painter: QPainter, text: str, place: QRect, font: QFont, colour: str, query: str = "") -> None:
    """One elided line, with the query's words marked."""
    text = QFontMetrics(font).elidedText(" ".join(text.split()), Qt.TextElideMode.ElideRight, place.width())
    style, marks = QTextCharFormat(), []
    style.setBackground(QColor(theme.colours().found))
    style.setForeground(QColor(theme.colours().text))
    for start, end in matches(text, query) if query else ():
        marks.append(mark := QTextLayout.FormatRange())
        mark.start, mark.length, mark.format = utf16_length(text[:start]), utf16_length(text[start:end]), style
    layout = QTextLayout(text, font)
    layout.setFormats(marks)
    layout.beginLayout()
    line = layout.createLine()
    layout.endLayout()
    painter.setPen(QColor(colour))
    layout.draw(painter, QPointF(place.left(), place.top() + round((place.height() - line.height()) / 2)))
