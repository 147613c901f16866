"""One message, with its reasoning, its progress and its actions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QColor, QGuiApplication, QPainter, QPaintEvent, QPen, QTextCursor
from PySide6.QtWidgets import QApplication, QMenu, QWidget

from desktopchat.core.chat import Message, StopReason
from desktopchat.core.events import Loading, Prefill
from desktopchat.core.units import format_duration
from desktopchat.markup.lines import Line, Run, Shape, plain_lines
from desktopchat.prompt.markers import Markers
from desktopchat.ui import theme
from desktopchat.ui.composer import MessageBox
from desktopchat.ui.notices import Notice
from desktopchat.ui.transcript.formulas import Formulas
from desktopchat.ui.transcript.text_view import TextView
from desktopchat.ui.widgets import (
    Button,
    ElidedLabel,
    IconButton,
    add_action,
    as_tooltip,
    column,
    frame,
    label,
    progress_bar,
    row,
    show_text,
)
from desktopchat.viewmodels import captions
from desktopchat.viewmodels.conversation import Conversation

if TYPE_CHECKING:
    from desktopchat.markup.stream import MarkdownStream

_BUBBLE_MARGINS = (14, 10, 14, 7)
# A long paste is folded: laying it all out would stall the window, and bury the reply.
_FOLDED_CHARACTERS = 3000


def _markdown_stream() -> "MarkdownStream":
    # Not needed for the window to appear.
    from desktopchat.markup.stream import MarkdownStream

    return MarkdownStream()


class MessageView(QWidget):
    height_changed = Signal()
    tokens_requested = Signal(str)
    delete_requested = Signal(str)
    editing_ended = Signal()

    def __init__(self, conversation: Conversation, message: Message, formulas: Formulas, parent: QWidget) -> None:
        super().__init__(parent)
        self._conversation = conversation
        self._formulas = formulas
        self._is_user = message.role == "user"
        self._stream: MarkdownStream | None = None
        self._shown: object = None
        self._height = 0
        self._editor: QWidget | None = None
        self._unfolded = False
        self._thought: TextView | None = None
        self._notice: Notice | None = None
        self.message = message
        name = message.speaker or {"user": "You", "system": "System"}.get(message.role, "Reply")
        self.body = TextView(formulas, name)
        self.body.height_changed.connect(self._remeasure)
        self._boundary = label(
            "The model’s memory begins here. Earlier messages no longer fit its context.", "caption", True
        )
        self._boundary.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        self._boundary.setContentsMargins(0, 8, 0, 12)
        self._speaker = ElidedLabel(look="heading")
        self._files = [ElidedLabel(f"Attached: {file.name}", "caption") for file in message.documents]
        self._unfold = Button("Show all", self.unfold, "quiet", "down")
        self.thought_toggle = Button("", self._toggle_thought, "quiet", "right")
        self._progress_text, self._progress = label(look="muted"), progress_bar("Progress of the reply")
        self._progress.setFixedWidth(200)
        self._bubble = frame(
            column(
                *self._files,
                self.body,
                row(self._unfold, None),
                spacing=4,
                margins=_BUBBLE_MARGINS if self._is_user else 0,
            )
        )
        self._footer = self._build_footer()
        self._layout = column(
            self._boundary,
            self._speaker,
            row(self.thought_toggle, None),
            row(None, self._bubble, spacing=0) if self._is_user else self._bubble,
            self._progress_text,
            self._progress,
            self._footer,
            spacing=4,
        )
        self.setLayout(self._layout)

    @property
    def is_editing(self) -> bool:
        return self._editor is not None

    @property
    def holds_user_state(self) -> bool:
        """Whether discarding this view would lose something that the user is doing."""
        focus = QApplication.focusWidget()
        return bool(self._editor or self.body.textCursor().hasSelection() or (focus and self.isAncestorOf(focus)))

    def measure(self, message: Message, width: int, starts_memory: bool) -> int:
        """Shows the message at this width, and returns the height that it needs."""
        conversation = self._conversation
        is_live, siblings = message.id == conversation.live_id, conversation.tree.sibling_ids(message.id)
        markers = (
            conversation.preview.checked.markers if conversation.options.raw and conversation.preview.checked else {}
        )
        state = (
            message, width, starts_memory, is_live and (conversation.progress,), conversation.is_busy,
            len(siblings), message.id == conversation.chat.leaf, conversation.options.raw, len(markers),
        )  # fmt: skip
        if state != self._shown:
            self._shown, self.message = state, message
            self._boundary.setVisible(starts_memory)
            show_text(self._speaker, message.speaker or "System" * (message.role == "system"))
            self._show_thought(width, is_live)
            self._show_body(width, markers)
            self._show_progress(is_live)
            self._show_footer(is_live, siblings)
            # Nested layouts would otherwise report their new sizes only after the next event loop.
            for part in filter(None, (self._bubble, self._footer, self._editor, self._notice)):
                part.updateGeometry()
            self._layout.activate()
            self._height = (
                self._layout.totalHeightForWidth(width)
                if self._layout.hasHeightForWidth()
                else self._layout.totalSizeHint().height()
            )
        return self._height

    def unfold(self) -> None:
        if not self._unfolded:
            self._unfolded = True
            self._remeasure()

    def begin_editing(self, text: str | None = None) -> None:
        conversation, key = self._conversation, self.message.id
        text, title = self.message.content if text is None else text, "Send" if self._is_user else "Save"
        self._open_editor(text, "", title, partial(conversation.edit, key), partial(conversation.keep_edit, key))

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.colours()
        with QPainter(self) as painter:
            if self._boundary.isVisible():
                painter.setPen(QPen(QColor(colours.faint), 1, Qt.PenStyle.DashLine))
                painter.drawLine(0, 0, self.width(), 0)
            if self._thought and self._thought.isVisible():
                painter.fillRect(
                    self._thought.x() - 12, self._thought.y(), 2, self._thought.height(), QColor(colours.line)
                )
            if self._is_user and self._bubble.isVisible():
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(colours.raised))
                painter.drawRoundedRect(self._bubble.geometry(), 14, 14)

    def _remeasure(self) -> None:
        self._shown = None
        self.height_changed.emit()

    def _build_footer(self) -> QWidget:
        conversation = self._conversation
        self.previous = IconButton("left", "Previous version", partial(self._step, -1))
        self.next = IconButton("right", "Next version", partial(self._step, 1))
        self.version = label(look="caption")
        self._copy = IconButton("copy", "Copy", self._copy_text)
        self._edit = IconButton("edit", "Edit", self.begin_editing)
        self._retry = IconButton("retry", "Retry", lambda: conversation.retry(self.message.id))
        self._continue = Button("Continue", lambda: conversation.continue_reply(self.message.id), "quiet", "play")
        self._stop = label(look="caption")
        self.statistics = label(look="caption", wrap=True)
        more = IconButton("more", "More actions").opens(self._fill_menu)
        buttons = (self.previous, self.version, self.next, self._copy, self._edit, self._retry, more)
        if self._is_user:
            return frame(row(None, *buttons, self._stop, self._continue, self.statistics, spacing=0))
        self._stop.setContentsMargins(8, 0, 4, 0)
        self.statistics.setContentsMargins(4, 0, 0, 0)
        return frame(column(row(*buttons, self._stop, self._continue, None, spacing=0), self.statistics, spacing=0))

    def _show_body(self, width: int, markers: Mapping[str, int]) -> None:
        text, raw = self.message.content, self._conversation.options.raw
        folded = self._is_user and not self._unfolded and len(text) > _FOLDED_CHARACTERS
        text = text[: _FOLDED_CHARACTERS // 3] + "…" if folded else text
        self._unfold.setVisible(folded)
        self.body.setVisible(bool(text))
        self._bubble.setVisible(bool(text or self._files) and not self._editor)
        if self.message.role == "assistant" and not raw and text:
            self._stream = self._stream or _markdown_stream()
            self.body.show_lines(self._stream.lines(text), width)
            return
        lines = _with_marker_chips(text, markers) if raw and self._is_user else plain_lines(text)
        if self._is_user:
            padding = _BUBBLE_MARGINS[0] + _BUBBLE_MARGINS[2]
            self.body.show_lines(lines, widest := int(width * 0.85) - padding)
            needed = [self.body.document().idealWidth() + 2, *(file.sizeHint().width() for file in self._files)]
            self._bubble.setFixedWidth(width := min(int(max(needed)), widest) + padding)
            self.body.show_lines(lines, width - padding)
        else:
            self.body.show_lines(lines, width)

    def _show_thought(self, width: int, is_live: bool) -> None:
        message = self.message
        seconds = message.reply.timings.reasoning if message.reply else 0
        done = f"Thought for {format_duration(seconds)}" if seconds >= 0.1 else "Reasoning"
        self.thought_toggle.setText(f"Thinking… {seconds:.0f} s" if is_live and not message.content else done)
        self.thought_toggle.setVisible(bool(message.reasoning))
        if self._thought and not self._thought.isHidden():
            self._thought.show_lines(self._thought_stream.lines(message.reasoning), width - 24)

    def _toggle_thought(self) -> None:
        if self._thought is None:
            self._thought, self._thought_stream = TextView(self._formulas, "Reasoning", muted=True), _markdown_stream()
            self._thought.height_changed.connect(self._remeasure)
            self._layout.insertLayout(3, row(self._thought, margins=(24, 0, 0, 12)))
            self._thought.hide()
        self._thought.setVisible(self._thought.isHidden())
        self.thought_toggle.set_icon("right" if self._thought.isHidden() else "down")
        self._remeasure()

    def _show_progress(self, is_live: bool) -> None:
        progress, message = self._conversation.progress, self.message
        waiting = is_live and (progress is not None or not (message.reply and message.reply.token_ids))
        show_text(self._progress_text, captions.progress_caption(progress) if waiting else "")
        self._progress.setVisible(waiting and progress is not None)
        if progress:
            fraction = progress.fraction if isinstance(progress, Loading) else progress.done / progress.total
            self._progress.setValue(int(fraction * 1000))

    def _show_footer(self, is_live: bool, siblings: list[str]) -> None:
        conversation, message, reply = self._conversation, self.message, self.message.reply
        self._footer.setVisible(not is_live and not self._editor)
        self._show_error(reply.stop.text if reply and reply.stop.reason is StopReason.ERROR and not is_live else "")
        if is_live:
            return
        position, idle = siblings.index(message.id), not conversation.is_busy
        show_text(self.version, f"{position + 1}/{len(siblings)}" if len(siblings) > 1 else "")
        for button, exists in ((self.previous, position > 0), (self.next, position < len(siblings) - 1)):
            button.setVisible(len(siblings) > 1)
            button.setEnabled(exists and idle)
        self._edit.setEnabled(idle)
        self._retry.setEnabled(idle)
        self._retry.setVisible(message.role == "assistant" or (self._is_user and message.id == conversation.chat.leaf))
        self._continue.setVisible(idle and conversation.can_continue(message))
        is_blank = reply and reply.stop.reason is StopReason.EOG and not message.content.strip()
        show_text(
            self._stop,
            "The model ended without an answer" if is_blank else captions.stop_caption(reply) if reply else "",
        )
        show_text(self.statistics, captions.statistics(reply) if reply else "")
        if reply and reply.token_ids:
            self.statistics.setToolTip(as_tooltip(f"{captions.why_stopped(reply)}\nSeed {reply.sampling.seed}"))

    def _show_error(self, text: str) -> None:
        if text and not self._notice:
            self._notice = Notice()
            self._layout.insertWidget(self._layout.indexOf(self._footer), self._notice)
        if self._notice:
            self._notice.show_notice(text, "error", [("Try again", lambda: self._conversation.retry(self.message.id))])

    def _step(self, step: int) -> None:
        siblings = self._conversation.tree.sibling_ids(self.message.id)
        self._conversation.show_message(siblings[siblings.index(self.message.id) + step])

    def _copy_text(self) -> None:
        QGuiApplication.clipboard().setText(self.message.content)
        self._copy.become("check", "Copied")
        QTimer.singleShot(1200, self, lambda: self._copy.become("copy", "Copy"))

    def _fill_menu(self, menu: QMenu) -> None:
        conversation, message, idle = self._conversation, self.message, not self._conversation.is_busy
        if message.role == "assistant":
            has_tokens = bool(message.reply and message.reply.prompt_tokens)
            add_action(menu, "Show its tokens", lambda: self.tokens_requested.emit(message.id), has_tokens)
            others = menu.addMenu("Retry with another model")
            for entry in conversation.services.library.entries:
                if not entry.problem and entry.path != conversation.options.model:
                    add_action(others, entry.name, partial(conversation.retry_with, message.id, entry.path))
            others.setEnabled(idle and not others.isEmpty())
            add_action(menu, "Retry, beginning with my words…", self._ask_for_prefill, idle)
            ended = has_tokens and message.reply is not None and message.reply.stop.reason is StopReason.EOG
            add_action(
                menu, "Continue past the end token", lambda: conversation.branch_at(message.id, None), idle and ended
            )
            menu.addSeparator()
        add_action(menu, "Delete message", lambda: self.delete_requested.emit(message.id), idle)

    def _ask_for_prefill(self) -> None:
        def retry(text: str) -> bool:
            return self._conversation.retry(self.message.id, Prefill(text=text))

        self._open_editor("", "The reply begins with…", "Retry", retry)

    def _open_editor(
        self,
        text: str,
        placeholder: str,
        title: str,
        accept: Callable[[str], bool],
        keep: Callable[[str | None], None] = lambda _text: None,
    ) -> None:
        """`keep` is told of each change to the text, and None when the box closes."""
        if self._editor:
            return
        box = MessageBox("Edit message", placeholder)

        def close() -> None:
            editor.hide()
            editor.deleteLater()
            self._editor = None
            keep(None)
            self._remeasure()
            self.editing_ended.emit()

        def submit() -> None:
            if accept(box.text()):
                close()

        buttons = row(None, Button("Cancel", close), Button(title, submit, "primary"))
        editor = self._editor = frame(column(box, buttons, margins=(14, 10, 10, 10)), "composer")
        self._layout.insertWidget(self._layout.indexOf(self._footer), editor)
        editor.show()
        box.submitted.connect(submit)
        box.escaped.connect(close)
        box.height_changed.connect(self._remeasure)
        box.setFocus()
        box.setPlainText(text)
        box.moveCursor(QTextCursor.MoveOperation.End)
        box.textChanged.connect(lambda: keep(box.text()))
        self._remeasure()


def _with_marker_chips(text: str, markers: Mapping[str, int]) -> list[Line]:
    finder, names = Markers(markers), {token: name for name, token in markers.items()}
    lines = []
    for source in text.split("\n"):
        texts, ids = finder.split(source)
        runs = [
            run
            for piece, token in zip(texts, ids, strict=False)
            for run in (Run(piece), Run(names[token], code=True, syntax="keyword"))
        ]
        lines.append(Line(Shape.PLAIN, (*runs, Run(texts[-1]))))
    return lines
