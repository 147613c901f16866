"""The scrolling chat. Only messages near the viewport have a widget; the others have an estimated height."""

import time
from bisect import bisect_right
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QPoint, Qt, QTimer, Signal
from PySide6.QtGui import QContextMenuEvent, QKeyEvent, QKeySequence, QMouseEvent, QPalette, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QFrame, QWidget

from desktopchat.core.chat import Message, memory_start
from desktopchat.ui import theme
from desktopchat.ui.transcript.formulas import Formulas
from desktopchat.ui.transcript.selection import Selection
from desktopchat.ui.widgets import IconButton, pop_up
from desktopchat.viewmodels.conversation import Conversation

if TYPE_CHECKING:
    from desktopchat.ui.transcript.message_view import MessageView

SIDE_MARGIN = 20
_GAP = 16
_OVERSCAN = 200
# While a reply streams, drawing it gets at most this share of the UI thread.
_DRAWING_SHARE = 0.2


def reading_width() -> int:
    return int(76 * QApplication.font().pointSizeF())


def _view_class(has_columns: bool = False) -> "type[MessageView]":
    """Imported once the window has appeared, and before a reply needs it."""
    from desktopchat.ui.transcript.message_view import MessageView

    if has_columns:
        from desktopchat.ui.transcript.columns import ColumnsView

        return ColumnsView
    return MessageView


def _estimated_height(message: Message) -> int:
    return 70 + _GAP + min(len(message.content), 3000 if message.role == "user" else 10**6) // 3


class Transcript(QAbstractScrollArea):
    tokens_requested = Signal(str, object)
    score_requested = Signal()
    delete_requested = Signal(str)
    editing_ended = Signal()

    def __init__(self, formulas: Formulas) -> None:
        super().__init__()
        self.setAccessibleName("Transcript")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.viewport().setBackgroundRole(QPalette.ColorRole.Window)
        self.verticalScrollBar().setSingleStep(32)
        self._formulas = formulas
        self.conversation: Conversation | None = None
        self._branch: list[Message] = []
        self.ids: list[str] = []
        self._heights: list[int] = []
        self._tops = [0]
        self._measured: dict[str, int] = {}
        # The replies that stand side by side, in the last message's place.
        self._columns: list[str] = []
        self._marked = ""
        self._memory_start = 0
        self._stacked: list[MessageView] = []
        self._look = (theme.colours(), theme.reading_font())
        self._arranging = False
        self._not_before = 0.0
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self.arrange)
        self._latest = IconButton("latest", "Go to the latest message", self.follow, "floating")
        self._latest.setParent(self)
        self._latest.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._latest.hide()
        self.views: dict[str, MessageView] = {}
        self.selection = Selection(self)
        # The message at the top edge, and how far into it that edge is. None follows the end.
        self.anchor: tuple[int, int] | None = None
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._on_focus)

    def show_conversation(self, conversation: Conversation) -> None:
        _view_class()
        self.selection.clear()
        self._discard(list(self.views))
        self.conversation, self.ids, self.anchor, self._measured = conversation, [], None, {}
        self.update_branch()

    def update_branch(self) -> None:
        if not self.conversation:
            return
        branch = self._branch = self.conversation.branch
        ids = [message.id for message in branch]
        replaced = next((n for n, (old, new) in enumerate(zip(self.ids, ids, strict=False)) if old != new), None)
        had_focus = self.viewport().isAncestorOf(QApplication.focusWidget() or self)
        if self.conversation.is_busy and ids and ids[-1:] != self.ids[-1:] and not branch[-1].speaker:
            self.anchor = None
        elif replaced is not None:
            # Switching versions keeps the place.
            self.anchor = self._anchor_at(min(self.verticalScrollBar().value(), self._tops[replaced]))
        if ids[: len(self.ids)] != self.ids:
            self.selection.clear()
        self.ids, self._memory_start = ids, memory_start(branch)
        self._heights = [self._measured.get(message.id) or _estimated_height(message) for message in branch]
        # `arrange` does nothing while the raw view hides this.
        self._tops = list(accumulate(self._heights, initial=_GAP))
        self._discard(list(self.views.keys() - set(ids)))
        if (columns := [each.id for each in self.conversation.columns]) != self._columns:
            self.selection.clear()
            self._discard([key for key in self.views if key in columns + self._columns])
            self._columns = columns
        self.arrange()
        if had_focus and replaced is not None and (view := self.views.get(ids[replaced])):
            next(
                (each for each in (view.versions.previous, view.versions.next) if each.isEnabled()), view.body
            ).setFocus()

    def update_reply(self) -> None:
        branch = self.conversation.branch if self.conversation else []
        if branch and len(branch) == len(self.ids) and branch[-1].id == self.ids[-1]:
            self._branch = branch
        if not self._timer.isActive():
            self._timer.start(max(0, int((self._not_before - time.perf_counter()) * 1000)))

    def follow(self) -> None:
        self.anchor = None
        self.arrange()

    def reveal(self, index: int) -> "MessageView":
        """Scrolls to a message."""
        self.anchor = (index, 0)
        self.arrange()
        return self._view(index)

    def mark(self, text: str, index: int | None = None, occurrence: int = 0) -> None:
        """Highlights `text` everywhere, and scrolls to one occurrence of it in one message."""
        self._marked = text
        for view in self.views.values():
            view.body.mark(text)
        if index is not None:
            (view := self.reveal(index)).unfold()
            self.arrange()
            if (depth := view.body.mark(text, occurrence)) is not None:
                self._scroll_to(self._tops[index] + view.body.mapTo(view, QPoint(0, depth)).y() - self.height() // 3)

    def step_focus(self, step: int) -> None:
        focus = QApplication.focusWidget()
        inside = [self.ids.index(key) for key, view in self.views.items() if focus and view.isAncestorOf(focus)]
        if self.ids:
            index = min(max(inside[0] + step, 0), len(self.ids) - 1) if inside else len(self.ids) - 1
            self.reveal(index).body.setFocus()

    def arrange(self) -> None:
        if self._arranging or not self.isVisible() or not self.conversation:
            return
        self._arranging, began = True, time.perf_counter()
        self._timer.stop()
        try:
            wanted, top = self._measure_around_anchor()
            keep = {self.ids[index] for index in wanted}
            idle = [key for key, view in self.views.items() if key not in keep and not view.holds_user_state]
            self._discard([key for key in idle if not self.selection.needs(key)])
            bar = self.verticalScrollBar()
            bar.setRange(0, self._lowest_top())
            bar.setEnabled(bar.maximum() > 0)
            bar.setPageStep(self.viewport().height())
            bar.setValue(top)
            indexes = {self.ids[index]: index for index in wanted}
            for key, view in self.views.items():
                index = indexes[key] if key in indexes else self.ids.index(key)
                width = self._width(key)
                view.setGeometry(
                    (self.width() - width) // 2, self._tops[index] - top, width, self._heights[index] - _GAP
                )
                view.show()
                view.show_between(-view.y(), self.viewport().height() - view.y())
                if key in self.selection.whole:
                    view.body.select(0, view.body.end)
            if (order := sorted(self.views.values(), key=QWidget.y)) != self._stacked:
                # A screen reader goes through widgets in the order in which they are stacked.
                self._stacked = order
                for view in order:
                    view.raise_()
            self._latest.setVisible(self._lowest_top() - top > self.viewport().height() // 2)
        finally:
            self._arranging = False
        self._not_before = began + (time.perf_counter() - began) / _DRAWING_SHARE

    def scrollContentsBy(self, dx: int, dy: int) -> None:
        if self._arranging:
            return
        bar = self.verticalScrollBar()
        if 0 < dy <= bar.pageStep() and bar.value():
            # From the message that was at the top, since those above it have only estimated heights.
            index, offset = self._anchor_at(bar.value() + dy)
            self.anchor = (index, offset - dy)
            self.arrange()
            self.anchor = self._anchor_at(bar.value())
        else:
            self._scroll_to(bar.value())

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._latest.adjustSize()
        self._latest.move((self.width() - self._latest.width()) // 2, self.height() - self._latest.height() - 8)
        self.arrange()

    def showEvent(self, event: QShowEvent) -> None:
        self.arrange()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            # Documents hold their colours and fonts.
            QTimer.singleShot(0, self, self._rebuild)
        super().changeEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Home and self.ids:
            self.reveal(0)
        elif event.key() == Qt.Key.Key_End:
            self.follow()
        elif event.matches(QKeySequence.StandardKey.SelectAll):
            self.selection.select_all()
        elif event.matches(QKeySequence.StandardKey.Copy):
            self.selection.copy()
        else:
            super().keyPressEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.selection.press(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.selection.press(event, is_double=True)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.selection.drag(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.selection.release(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        pop_up(self, partial(self.selection.fill_menu, event.globalPos()), event.globalPos())

    def _open_menu(self, message: Message, button: QWidget) -> None:
        from desktopchat.ui.transcript.message_menu import fill_message_menu

        assert self.conversation
        pop_up(button, partial(fill_message_menu, self, self.conversation, message))

    def _rebuild(self) -> None:
        if (look := (theme.colours(), theme.reading_font())) != self._look:
            self._look = look
            self.selection.clear()
            self._discard([key for key, view in self.views.items() if not view.is_editing])
            self.arrange()

    def _width(self, key: str) -> int:
        widest = reading_width() * (len(self._columns) if key in self._columns else 1)
        return max(min(self.width() - 2 * SIDE_MARGIN, widest), 120)

    def _lowest_top(self) -> int:
        return max(self._tops[-1] - self.viewport().height(), 0)

    def _anchor_at(self, top: int) -> tuple[int, int]:
        index = min(max(bisect_right(self._tops, top) - 1, 0), max(len(self.ids) - 1, 0))
        return index, top - self._tops[index]

    def _scroll_to(self, top: int) -> None:
        self.anchor = None if top >= self._lowest_top() else self._anchor_at(max(top, 0))
        self.arrange()

    def _measure_around_anchor(self) -> tuple[range, int]:
        """Measures outwards from the anchor, so that what is on screen never moves when an estimate proves wrong."""
        count, room = len(self.ids), self.viewport().height()

        def measure(index: int) -> int:
            height = self._view(index).measure(
                self._branch[index], self._width(self.ids[index]), 0 < self._memory_start == index
            )
            self._heights[index] = self._measured[self.ids[index]] = height + _GAP
            return height + _GAP

        anchor = self.anchor if self.anchor and self.anchor[0] < count else None
        first, offset = anchor or (count, 0)
        last, below = first, -offset
        while last < count and below < room + _OVERSCAN:
            below += measure(last)
            last += 1
        above = offset - max(room - below, 0)
        while first > 0 and above < _OVERSCAN:
            first -= 1
            above += measure(first)
        self._tops = list(accumulate(self._heights, initial=_GAP))
        top = min(max(self._tops[anchor[0]] + offset, 0), self._lowest_top()) if anchor else self._lowest_top()
        return range(first, last), top

    def _view(self, index: int) -> "MessageView":
        assert self.conversation
        if (key := self.ids[index]) not in self.views:
            message = self._branch[index]
            view = self.views[key] = _view_class(key in self._columns)(
                self.conversation, message, self._formulas, self.viewport()
            )
            view.height_changed.connect(self.update_reply)
            view.menu_requested.connect(self._open_menu)
            view.tokens_requested.connect(self.tokens_requested)
            view.editing_ended.connect(self.editing_ended)
            view.held.connect(self._hold_still)
            if (text := self.conversation.chat.unsent.edits.get(key)) is not None:
                view.begin_editing(text)
            view.editing_began.connect(partial(self._keep_in_view, key))
            if self._marked:
                view.body.mark(self._marked)
        return self.views[key]

    def _keep_in_view(self, key: str) -> None:
        """A long message shrinks to its edit box, which would leave the view far below it."""
        self.arrange()
        if not self.viewport().rect().contains(self.views[key].geometry()):
            self.reveal(self.ids.index(key))

    def _hold_still(self) -> None:
        if not self._arranging:
            self.anchor = self._anchor_at(self.verticalScrollBar().value())

    def _discard(self, keys: list[str]) -> None:
        arranging, self._arranging = self._arranging, True
        for key in keys:
            view = self.views.pop(key)
            view.hide()
            view.deleteLater()
        self._arranging = arranging

    def _on_focus(self, _old: QWidget | None, new: QWidget | None) -> None:
        by_keyboard = QApplication.mouseButtons() == Qt.MouseButton.NoButton
        if new and by_keyboard and not self._arranging and self.viewport().isAncestorOf(new):
            top = new.mapTo(self.viewport(), QPoint(0, 0)).y()
            if top + new.height() < _GAP or top > self.viewport().height() - _GAP:
                self._scroll_to(self.verticalScrollBar().value() + top - self.viewport().height() // 2)
