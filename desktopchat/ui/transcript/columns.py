"""Replies that stand side by side. To the transcript they are one message, with no text of its own."""

from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QBoxLayout, QFrame, QWidget

from desktopchat.core.chat import Message
from desktopchat.core.tokens import Trace
from desktopchat.core.units import counted, percent
from desktopchat.ui.tokens import wording
from desktopchat.ui.transcript.formulas import Formulas
from desktopchat.ui.transcript.message_view import MessageView
from desktopchat.ui.transcript.text_view import TextView
from desktopchat.ui.variant_picker import title_of
from desktopchat.ui.widgets import Button, ElidedLabel, as_caption, as_tooltip, column, label, row
from desktopchat.viewmodels.conversation import Conversation
from desktopchat.viewmodels.side_by_side import Parting, parting_of

_GAP, _PADDING, _NARROWEST = 10, 12, 220
_QUOTED_TOKENS = 6


def _columns_across(count: int, width: int) -> int:
    """Where they would be too narrow to read, they go in two rows. Two always stand side by side."""
    return count if (width + _GAP) // count - _GAP >= _NARROWEST else min(count, 2)


class Column(QFrame):
    def __init__(self, conversation: Conversation, message: Message, formulas: Formulas, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("column")
        reply = message.reply
        name = (title_of(reply.variant, reply.model) if reply.variant else reply.author) if reply else ""
        self.title = ElidedLabel(name, "heading", Qt.TextElideMode.ElideMiddle)
        self.title.setToolTip(as_tooltip(name))
        self.pick = Button("Go on with this", partial(conversation.pick, message.id), "small")
        self.stop = Button("Stop this one", partial(conversation.stop, message.id), "small")
        self.parting = Button("", look="quiet", icon="branch")
        self.parting.setToolTip("Its first token that differs. Click for the raw view.")
        self.parting.setMinimumWidth(1)
        self._head = QWidget(self)
        self._buttons = row(self.pick, self.stop, self.parting, None, spacing=4)
        for button in (self.pick, self.stop, self.parting):
            self._buttons.setAlignment(button, Qt.AlignmentFlag.AlignLeft)
        self._head_layout = column(self.title, self._buttons, spacing=6)
        self._head.setLayout(self._head_layout)
        self.parting.hide()
        self.view = MessageView(conversation, message, formulas, self, is_column=True)

    def is_tight(self, width: int) -> bool:
        """Whether its buttons need a line each."""
        needed = self.pick.sizeHint().width() + self._buttons.spacing() + self.parting.sizeHint().width()
        return needed > width - 2 * _PADDING

    def measure(self, message: Message, width: int, is_tight: bool) -> int:
        inner, directions = width - 2 * _PADDING, QBoxLayout.Direction
        self._buttons.setDirection(directions.TopToBottom if is_tight else directions.LeftToRight)
        # It would otherwise learn of that only after the next event loop.
        self._head_layout.invalidate()
        head = self._head_layout.sizeHint().height()
        self._head.setGeometry(_PADDING, _PADDING, inner, head)
        self.view.setGeometry(_PADDING, head + 2 * _PADDING, inner, self.view.measure(message, inner, False))
        return self.view.geometry().bottom() + _PADDING


class ColumnsView(MessageView):
    def __init__(self, conversation: Conversation, message: Message, formulas: Formulas, parent: QWidget) -> None:
        super().__init__(conversation, message, formulas, parent)
        for child in self.findChildren(QWidget, options=Qt.FindChildOption.FindDirectChildrenOnly):
            child.hide()
        self._keys = [each.id for each in conversation.columns]
        self.columns: dict[str, Column] = {}
        self.summary = label(look="caption", wrap=True)
        self.summary.setParent(self)
        self._parting: Parting | None = None
        self._positions: dict[str, int | None] = {}
        self._seed = ""
        self._compared: object = None
        self._is_comparing = False
        self._build_columns()

    @property
    def texts(self) -> list[TextView]:
        return [text for each in self.columns.values() for text in each.view.texts]

    def measure(self, message: Message, width: int, starts_memory: bool) -> int:
        conversation = self._conversation
        messages = [conversation.tree[key] for key in self.columns]
        if len(messages) == len(self._keys):
            self._compare(messages)
        self.summary.setGeometry(0, 0, width, max(self.summary.heightForWidth(width), self.fontMetrics().height()))
        across = _columns_across(len(self._keys), width)
        top, each_width = self.summary.height() + 6, (width + _GAP) // across - _GAP
        for start in range(0, len(messages), across):
            in_row = messages[start : start + across]
            is_tight = any(self.columns[each.id].is_tight(each_width) for each in in_row)
            height = max(self.columns[each.id].measure(each, each_width, is_tight) for each in in_row)
            for index, key in enumerate(each.id for each in in_row):
                each = self.columns[key]
                each.pick.setEnabled(not conversation.is_busy)
                each.pick.setVisible(not conversation.is_live(key))
                each.stop.setVisible(conversation.is_live(key))
                each.setGeometry(index * (each_width + _GAP), top, each_width, height)
                each.show()
            top += height + _GAP
        return top - _GAP

    def _build_columns(self) -> None:
        """As a message is sent, all at once would stall the window. Later, a growing height would move the text."""
        if len(self.columns) < len(self._keys):
            QTimer.singleShot(0, self, self._add_column) if self._conversation.is_busy else self._add_column()

    def _add_column(self) -> None:
        key = self._keys[len(self.columns)]
        # The replies may have gone since, and this view is about to.
        if key not in self._conversation.tree:
            return
        each = self.columns[key] = Column(self._conversation, self._conversation.tree[key], self._formulas, self)
        each.view.height_changed.connect(self.height_changed)
        each.view.menu_requested.connect(self.menu_requested)
        each.view.tokens_requested.connect(self.tokens_requested)
        each.view.held.connect(self.held)
        each.parting.clicked.connect(partial(self._show_parting, key))
        self.height_changed.emit()
        self._build_columns()

    def _compare(self, messages: list[Message]) -> None:
        conversation, replies = self._conversation, [each.reply for each in messages if each.reply]
        state = [len(reply.token_ids) for reply in replies], conversation.is_busy
        if self._is_comparing or state == self._compared or (self._parting and self._parting.is_settled):
            return
        self._compared, seeds = state, {reply.sampling.seed for reply in replies}
        keys = [each.id for each in messages if each.reply and each.reply.token_ids]
        self._seed = f"Seed {seeds.pop()}. " if len(seeds) == 1 and None not in seeds else ""
        if len(keys) < 2 or (conversation.is_busy and len(keys) < len(messages)):
            self.summary.setText(self._seed)
            return

        def find() -> tuple[dict[str, Trace], Parting]:
            traces = {key: conversation.services.chats.replies.trace(chat_id, key) for key in keys}
            return traces, parting_of(list(traces.values()))

        self._is_comparing, chat_id = True, conversation.id
        conversation.services.tasks.run(find, self._show_result, lambda _error: None, owner=self)

    def _show_result(self, result: tuple[dict[str, Trace], Parting]) -> None:
        (traces, parting), self._is_comparing = result, False
        self._parting, self._positions = parting, dict(zip(traces, parting.positions, strict=True))
        first = next(iter(traces.values()))
        if parting.positions.count(None) == len(traces) or (self._conversation.is_busy and not parting.is_settled):
            text = f"They agree on {'all ' * (not self._conversation.is_busy)}{counted(parting.shared, 'token')}."
        elif parting.shared:
            end = first.prompt_length + parting.shared
            before = " ".join(first.text(max(end - _QUOTED_TOKENS, first.prompt_length), end).split())
            text = (
                f"They part at token {parting.shared + 1:,}, after “{'…' * (parting.shared > _QUOTED_TOKENS)}{before}”."
            )
        else:
            text = "They part at the first token."
        self.summary.setText(self._seed + text)
        for key, position in self._positions.items():
            if position is not None and (parting.is_settled or not self._conversation.is_busy):
                trace, button = traces[key], self.columns[key].parting
                chance = f" {percent(drawn.probability)}" if (drawn := trace.probabilities_at(position)) else ""
                button.setText(as_caption(wording.quoted(trace.spellings[trace.ids[position]])[:24] + chance))
                button.show()
        self.height_changed.emit()

    def _show_parting(self, key: str, _is_checked: bool = False) -> None:
        self.tokens_requested.emit(key, self._positions[key])
