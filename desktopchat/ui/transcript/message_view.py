"""One message, with its reasoning, its progress and its actions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QPoint, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QGuiApplication, QPainter, QPaintEvent, QPen, QTextCursor
from PySide6.QtWidgets import QApplication, QWidget

from desktopchat.core.chat import Message, StopReason
from desktopchat.core.events import Loading, Prefill
from desktopchat.core.units import format_duration
from desktopchat.markup.citations import with_citations
from desktopchat.markup.lines import Shape, plain_lines
from desktopchat.markup.typed import typed_lines
from desktopchat.ui import theme
from desktopchat.ui.message_box import MessageBox
from desktopchat.ui.notices import Notice
from desktopchat.ui.transcript.extras import Extras
from desktopchat.ui.transcript.formulas import Formulas
from desktopchat.ui.transcript.marker_lines import lines_with_markers
from desktopchat.ui.transcript.text_view import TextView
from desktopchat.ui.versions import VersionSwitcher
from desktopchat.ui.widgets import (
    Button,
    ElidedLabel,
    IconButton,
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
# Room for a code block's language beside its Copy button.
_NARROWEST_CODE = 260


def _markdown_stream() -> "MarkdownStream":
    # Not needed for the window to appear.
    from desktopchat.markup.stream import MarkdownStream

    return MarkdownStream()


class MessageView(QWidget):
    height_changed = Signal()
    # With the message, and the button that the menu belongs under.
    menu_requested = Signal(object, object)
    # With the message's id, and a position in its tokens or None.
    tokens_requested = Signal(str, object)
    # The user is selecting or opening its text, which must not scroll away.
    held = Signal()
    editing_began = Signal()
    editing_ended = Signal()

    def __init__(
        self, conversation: Conversation, message: Message, formulas: Formulas, parent: QWidget, is_column: bool = False
    ) -> None:
        super().__init__(parent)
        self._is_column = is_column
        self._conversation = conversation
        self._formulas = formulas
        self._is_user = message.role == "user"
        self._stream: MarkdownStream | None = None
        self._shown: object = None
        self._height = 0
        self._editor: QWidget | None = None
        self._branch_button: Button | None = None
        self._unfolded = False
        self._thought: TextView | None = None
        self._notice: Notice | None = None
        self.message = message
        name = message.speaker or {"user": "You", "system": "System"}.get(message.role, "Reply")
        self.body = TextView(formulas, name, in_bubble=self._is_user)
        self.body.height_changed.connect(self._remeasure)
        self.body.selectionChanged.connect(self._hold_if_selected)
        self._boundary = label(
            "The model’s memory begins here. Earlier messages no longer fit its context.", "caption", True
        )
        self._boundary.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        self._boundary.setContentsMargins(0, 8, 0, 12)
        self._speaker = ElidedLabel(look="heading")
        self._unfold = Button("Show all", self.unfold, "quiet", "down")
        self.thought_toggle = Button("", self._toggle_thought, "quiet", "right")
        self.thought_toggle.pressed.connect(self.held)
        self._progress_text, self._progress = label(look="muted"), progress_bar("Progress of the reply")
        self._progress.setFixedWidth(200)
        self._bubble = frame(
            column(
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
        self.extras = Extras(conversation, self._layout, self._speaker, self._footer, self._remeasure)
        self.body.cited.connect(self.extras.open_passage)

    @property
    def is_editing(self) -> bool:
        return self._editor is not None

    @property
    def holds_user_state(self) -> bool:
        """Whether discarding this view would lose something that the user is doing."""
        focus = QApplication.focusWidget()
        return bool(self._editor or (focus and self.isAncestorOf(focus)))

    @property
    def texts(self) -> list[TextView]:
        return [self._thought, self.body] if self._thought else [self.body]

    def show_between(self, top: int, bottom: int) -> None:
        """Tells which part of the message is in view."""
        for text in self.texts:
            if text.isVisible():
                y = text.mapTo(self, QPoint(0, 0)).y()
                text.show_between(top - y, bottom - y)

    def measure(self, message: Message, width: int, starts_memory: bool) -> int:
        """Shows the message at this width, and returns the height that it needs."""
        conversation = self._conversation
        is_live, siblings = conversation.is_live(message.id), conversation.tree.sibling_ids(message.id)
        markers = (
            conversation.preview.checked.markers if conversation.options.raw and conversation.preview.checked else {}
        )
        state = (
            message, width, starts_memory, is_live and (conversation.progress.get(message.id),), conversation.is_busy,
            len(siblings), message.id == conversation.chat.leaf, conversation.options.raw, len(markers),
            bool(message.calls) and (conversation.calling, conversation.options.tools),
        )  # fmt: skip
        if state != self._shown:
            self._shown, self.message = state, message
            self._boundary.setVisible(starts_memory)
            show_text(self._speaker, message.speaker or "System" * (message.role == "system"))
            self._show_thought(width, is_live)
            self.extras.show_message(message, width)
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
        text, keep = self.message.content if text is None else text, partial(conversation.keep_edit, key)
        edit = partial(conversation.edit, key)
        if self._is_user:
            self._open_editor(text, "", "Send", edit, keep)
        else:
            self._open_editor(text, "", "Save", lambda text: edit(text, self._has_later_turns), keep, branch=edit)

    def ask_for_prefill(self) -> None:
        def retry(text: str) -> bool:
            return self._conversation.retry(self.message.id, Prefill(text=text))

        self._open_editor("", "The reply begins with…", "Retry", retry)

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

    @property
    def _has_later_turns(self) -> bool:
        return self.message.id != self._conversation.chat.leaf

    def _remeasure(self) -> None:
        self._shown = None
        self.height_changed.emit()

    def _hold_if_selected(self) -> None:
        if self.body.textCursor().hasSelection():
            self.held.emit()

    def _build_footer(self) -> QWidget:
        conversation = self._conversation
        self.versions = VersionSwitcher()
        self.versions.chosen.connect(conversation.show_message)
        self._why = Button("Why?", lambda: self.tokens_requested.emit(self.message.id, None), "quiet")
        self._copy = IconButton("copy", "Copy", self._copy_text)
        self._edit = IconButton("edit", "Edit", self.begin_editing)
        self._retry = IconButton("retry", "Retry", lambda: conversation.retry(self.message.id))
        self._continue = Button("Continue", lambda: conversation.continue_reply(self.message.id), "quiet", "play")
        self._stop = label(look="caption")
        self.statistics = label(look="caption", wrap=True)
        more: IconButton = IconButton("more", "More actions", lambda: self.menu_requested.emit(self.message, more))
        buttons = (self.versions, self._copy, self._edit, self._retry, more)
        if self._is_user:
            return frame(row(None, *buttons, self._stop, self._why, self._continue, self.statistics, spacing=0))
        self._stop.setContentsMargins(8, 0, 4, 0)
        self.statistics.setContentsMargins(4, 0, 0, 0)
        return frame(
            column(row(*buttons, self._stop, self._why, self._continue, None, spacing=0), self.statistics, spacing=0)
        )

    def _show_body(self, width: int, markers: Mapping[str, int]) -> None:
        text, raw = self.message.content, self._conversation.options.raw
        folded = self._is_user and not self._unfolded and len(text) > _FOLDED_CHARACTERS
        text = text[: _FOLDED_CHARACTERS // 3] + "…" if folded else text
        self._unfold.setVisible(folded)
        self.body.setVisible(bool(text))
        self._bubble.setVisible(bool(text) and not self._editor)
        if self.message.role == "assistant" and not raw and text:
            self._stream = self._stream or _markdown_stream()
            lines, sources = self._stream.lines(text), self.extras.sources
            self.body.show_lines(with_citations(lines, sources.passages) if sources else lines, width)
            return
        if raw:
            lines = lines_with_markers(text, markers) if self._is_user else plain_lines(text)
        else:
            lines = typed_lines(text)
        if self._is_user:
            padding = _BUBBLE_MARGINS[0] + _BUBBLE_MARGINS[2]
            self.body.show_lines(lines, widest := int(width * 0.85) - padding)
            needed = [self.body.document().idealWidth() + 2]
            needed += [_NARROWEST_CODE] * any(line.shape is Shape.CODE_HEADER for line in lines)
            self._bubble.setFixedWidth(width := min(int(max(needed)), widest) + padding)
            self.body.show_lines(lines, width - padding)
        else:
            self.body.show_lines(lines, width)

    def _show_thought(self, width: int, is_live: bool) -> None:
        message = self.message
        seconds = message.reply.timings.reasoning if message.reply else 0
        done = f"Thought for {format_duration(seconds)}" if seconds >= 0.1 else "Reasoning"
        self.thought_toggle.setText(f"Thinking… {seconds:.0f} s" if is_live and message.is_empty else done)
        self.thought_toggle.setVisible(bool(message.reasoning))
        if self._thought and not self._thought.isHidden():
            self._thought.show_lines(self._thought_stream.lines(message.reasoning), width - 24)

    def _toggle_thought(self) -> None:
        if self._thought is None:
            self._thought, self._thought_stream = TextView(self._formulas, "Reasoning", muted=True), _markdown_stream()
            self._thought.height_changed.connect(self._remeasure)
            self._layout.insertLayout(3 + bool(self.extras.attachments), row(self._thought, margins=(24, 0, 0, 12)))
            self._thought.hide()
        self._thought.setVisible(self._thought.isHidden())
        self.thought_toggle.set_icon("right" if self._thought.isHidden() else "down")
        self._remeasure()

    def _show_progress(self, is_live: bool) -> None:
        progress, message = self._conversation.progress.get(self.message.id), self.message
        # The beginning of a call shows nothing until its name is known.
        waiting = is_live and (progress is not None or not message.parts)
        show_text(self._progress_text, captions.progress_caption(progress) if waiting else "")
        self._progress.setVisible(waiting and progress is not None)
        if progress:
            fraction = progress.fraction if isinstance(progress, Loading) else progress.done / progress.total
            self._progress.setValue(int(fraction * 1000))

    def _show_footer(self, is_live: bool, siblings: list[str]) -> None:
        conversation, message, reply = self._conversation, self.message, self.message.reply
        self._footer.setVisible(not is_live and not self._editor)
        if self._branch_button:
            self._branch_button.setVisible(self._has_later_turns)
        self._show_error(reply.stop.text if reply and reply.stop.reason is StopReason.ERROR and not is_live else "")
        if is_live:
            return
        idle = not conversation.is_busy
        self.versions.show_versions([] if self._is_column else siblings, message.id, idle)
        self._copy.setVisible(bool(message.content) or not message.calls)
        self._edit.setEnabled(idle)
        self._retry.setEnabled(idle)
        can_retry = message.role == "assistant" or (self._is_user and message.id == conversation.chat.leaf)
        self._edit.setVisible(not self._is_column)
        self._retry.setVisible(can_retry and not self._is_column)
        self._continue.setVisible(idle and conversation.can_continue(message) and not self._is_column)
        is_blank = reply and reply.stop.reason is StopReason.EOG and message.is_empty
        show_text(
            self._stop,
            "The model ended without an answer" if is_blank else captions.stop_caption(reply) if reply else "",
        )
        self._why.setVisible(bool(is_blank or (reply and captions.is_looping(reply))))
        # A step on the way to an answer needs no figures.
        show_text(
            self.statistics, captions.statistics(reply, not self._is_column) if reply and not message.calls else ""
        )
        if reply and reply.token_ids:
            self.statistics.setToolTip(as_tooltip(f"{captions.why_stopped(reply)}\nSeed {reply.sampling.seed}"))

    def _show_error(self, text: str) -> None:
        if text and not self._notice:
            self._notice = Notice()
            self._layout.insertWidget(self._layout.indexOf(self._footer), self._notice)
        if self._notice:
            self._notice.show_notice(text, "error", [("Try again", lambda: self._conversation.retry(self.message.id))])

    def _copy_text(self) -> None:
        QGuiApplication.clipboard().setText(self.message.content)
        self._copy.become("check", "Copied")
        QTimer.singleShot(1200, self, lambda: self._copy.become("copy", "Copy"))

    def _open_editor(
        self,
        text: str,
        placeholder: str,
        title: str,
        accept: Callable[[str], bool],
        keep: Callable[[str | None], None] = lambda _text: None,
        branch: Callable[[str], bool] | None = None,
    ) -> None:
        """`keep` is told each new text, and None when the box closes. `branch` is a second way to accept."""
        if self._editor:
            return
        box = MessageBox("Edit message", placeholder)

        def close() -> None:
            editor.hide()
            editor.deleteLater()
            self._editor = self._branch_button = None
            keep(None)
            self._remeasure()
            self.editing_ended.emit()

        def submit(take: Callable[[str], bool] = accept) -> None:
            if take(box.text()):
                close()

        buttons = row(None, Button("Cancel", close), Button(title, submit, "primary"))
        if branch:
            self._branch_button = Button("Save and branch", partial(submit, branch))
            self._branch_button.setToolTip(as_tooltip("Starts a branch that ends here, without the later messages"))
            buttons.insertWidget(buttons.count() - 1, self._branch_button)
        editor = self._editor = frame(column(box, buttons, margins=(14, 10, 10, 10)), "composer")
        self._layout.insertWidget(self._layout.indexOf(self._footer), editor)
        editor.show()
        box.submitted.connect(lambda: submit())
        box.escaped.connect(close)
        box.height_changed.connect(self._remeasure)
        box.setPlainText(text)
        box.moveCursor(QTextCursor.MoveOperation.End)
        box.textChanged.connect(lambda: keep(box.text()))
        self._remeasure()
        self.editing_began.emit()
        box.setFocus()
