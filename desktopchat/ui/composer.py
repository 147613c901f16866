"""Where messages are written."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QMimeData, Qt, Signal
from PySide6.QtGui import QGuiApplication, QInputMethodEvent, QKeyEvent, QResizeEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QLineEdit, QSizePolicy

from desktopchat.core.chat import MAX_MESSAGE_CHARACTERS, Attachment
from desktopchat.core.errors import AppError
from desktopchat.core.files import read_text, valid_unicode
from desktopchat.core.units import counted
from desktopchat.exchange.attachments import read_attachment
from desktopchat.ui import theme
from desktopchat.ui.dialogs import files
from desktopchat.ui.fields import ENTER_KEYS, TextBox
from desktopchat.ui.widgets import ChipList, ElidedLabel, IconButton, column, progress_bar, restyle, row
from desktopchat.viewmodels.conversation import Conversation
from desktopchat.viewmodels.tasks import as_app_error

if TYPE_CHECKING:
    from desktopchat.ui.tokens.markers import MarkerHighlighter

_MOST_LINES = 9


class MessageBox(TextBox):
    """Grows with its text. Enter submits, and Shift+Enter breaks the line."""

    submitted = Signal()
    escaped = Signal()
    height_changed = Signal()
    focus_changed = Signal(bool)
    files_pasted = Signal(list)
    refused = Signal(str)

    def __init__(self, name: str, placeholder: str) -> None:
        super().__init__(name, placeholder)
        self._is_composing = False
        self.setProperty("look", "bare")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFont(theme.reading_font())
        self.document().setDocumentMargin(2)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def inputMethodEvent(self, event: QInputMethodEvent) -> None:
        self._is_composing = bool(event.preeditString())
        super().inputMethodEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in ENTER_KEYS and self._is_composing:
            self._commit_composition()
        elif event.key() in ENTER_KEYS and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.submitted.emit()
        elif event.key() == Qt.Key.Key_Escape and not self._is_composing:
            self.escaped.emit()
        else:
            super().keyPressEvent(event)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if paths := [Path(url.toLocalFile()) for url in source.urls() if url.isLocalFile()]:
            self.files_pasted.emit(paths)
        elif (size := len(source.text())) > MAX_MESSAGE_CHARACTERS:
            self.refused.emit(f"That text has {size:,} characters; the limit is {MAX_MESSAGE_CHARACTERS:,}.")
        else:
            super().insertFromMimeData(source)

    def event(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.FocusIn, QEvent.Type.FocusOut):
            self.focus_changed.emit(event.type() == QEvent.Type.FocusIn)
        elif event.type() == QEvent.Type.StyleChange and self.font() != theme.reading_font():
            self.setFont(theme.reading_font())
            self.viewport().setFont(self.font())
        return super().event(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit()

    def _commit_composition(self) -> None:
        QGuiApplication.inputMethod().commit()
        if self._is_composing:
            # Not every input method answers that request.
            committed = QInputMethodEvent()
            committed.setCommitString(self.textCursor().block().layout().preeditAreaText())
            self.inputMethodEvent(committed)

    def _fit(self) -> None:
        lines = min(max(int(self.document().size().height()), 1), _MOST_LINES)
        if (height := lines * (self.fontMetrics().lineSpacing() + 1) + 6) != self.maximumHeight():
            self.setFixedHeight(height)
            self.height_changed.emit()


class Composer(QFrame):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__()
        self.setObjectName("composer")
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._conversation = conversation
        self.box = MessageBox("Message", "")
        self._highlighter: MarkerHighlighter | None = None
        self._openings: dict[str, str] = {}
        self.attachments = ChipList()
        self.opening = QLineEdit(placeholderText="The reply begins with…")
        self.opening.setAccessibleName("The reply's first words")
        self._attach = IconButton("attach", "Attach files", self.choose_files)
        self._insert = IconButton("tokens", "Insert a special token", self.pick_marker)
        self._begin = IconButton("quote", "Begin the reply with my words", self.toggle_opening)
        self._begin.setCheckable(True)
        self.meter = ElidedLabel(look="caption")
        self.meter.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._fullness = progress_bar("Context used")
        self._fullness.setFixedWidth(40)
        self.send_button = IconButton("send", "Send", self._send_or_stop, "primary")
        tools = row(
            row(self._attach, self._insert, self._begin, spacing=0), (self.meter, 1), self._fullness, self.send_button
        )
        text = column(self.attachments, self.box, self.opening, margins=(4, 0, 4, 0))
        self.setLayout(column(text, tools, spacing=4, margins=(10, 10, 8, 8)))
        self.opening.hide()

        self.box.textChanged.connect(lambda: self._conversation.change(draft=self.box.text()))
        self.box.submitted.connect(self.send)
        self.box.escaped.connect(lambda: self._conversation.stop())
        self.box.focus_changed.connect(partial(restyle, self, "focused"))
        self.box.files_pasted.connect(self.attach)
        self.box.refused.connect(lambda reason: self._conversation.refuse(reason))
        self.opening.returnPressed.connect(self.send)
        self.attachments.removed.connect(self._detach)

    def show_conversation(self, conversation: Conversation) -> None:
        self._openings[self._conversation.chat.id] = self.opening.text()
        self._conversation = conversation
        # Setting the text also clears the undo history, which belongs to the other chat.
        self.box.setPlainText(conversation.chat.draft)
        self.box.moveCursor(QTextCursor.MoveOperation.End)
        self._close_opening()
        if opening := self._openings.pop(conversation.chat.id, ""):
            self.opening.setText(opening)
            self.toggle_opening()
        self.update_state()

    def update_state(self) -> None:
        conversation, chat = self._conversation, self._conversation.chat
        self.box.show_text(chat.draft)
        self.box.setPlaceholderText("Raw prompt" if chat.raw else "Message")
        self._show_marker_chips(self._markers() if chat.raw else {})
        self._insert.setVisible(chat.raw)
        self._insert.setEnabled(bool(self._markers()))
        self._attach.become("attach", "Load the prompt from a file" if chat.raw else "Attach files")
        self.send_button.become(*(("stop", "Stop") if conversation.is_busy else ("send", "Send")))
        self.send_button.setEnabled(conversation.is_busy or bool(chat.draft.strip() or chat.draft_attachments))
        preview = conversation.outlook.preview
        costs = (
            preview.attachment_tokens
            if preview and len(preview.attachment_tokens) == len(chat.draft_attachments)
            else ()
        )
        texts = [file.name for file in chat.draft_attachments]
        for index, cost in enumerate(costs):
            too_large = preview and cost >= preview.context_size
            texts[index] += f" · {counted(cost, 'token')}" + " · does not fit the context" * bool(too_large)
        self.attachments.show_texts(texts)
        self.update_meter()

    def update_meter(self) -> None:
        used, size = self._conversation.context_use()
        self.meter.setText(f"{used:,} / {size:,} tokens" + " · too long" * (used > size) if size else "")
        restyle(self.meter, "look", "error" if used > size else "caption")
        restyle(self._fullness, "tone", "error" if used > size else "")
        self._fullness.setVisible(bool(size))
        self._fullness.setValue(min(1000 * used // max(size, 1), 1000))

    def send(self) -> None:
        if self._conversation.send(valid_unicode(self.opening.text())):
            self._close_opening()
            self.box.setFocus()

    def toggle_opening(self) -> None:
        if self.opening.isHidden():
            self._begin.setChecked(True)
            self.opening.show()
            self.opening.setFocus()
        else:
            self._close_opening()

    def pick_marker(self) -> None:
        from desktopchat.ui.tokens.markers import MarkerPicker

        if self._conversation.chat.raw:
            MarkerPicker(self._markers(), self._insert, self.box.insertPlainText)

    def choose_files(self) -> None:
        files.choose_many(self, "Attach files", self.attach)

    def attach(self, paths: list[Path]) -> None:
        """In a raw chat, a file becomes the prompt itself, where its markers can be seen."""
        conversation = self._conversation
        services, chat_id = conversation.services, conversation.chat.id

        def read() -> tuple[list[Attachment], list[str]]:
            attached, problems = [], []
            for path in paths:
                try:
                    attached.append(Attachment(path.name, read_text(path)) if raw else read_attachment(path))
                except (AppError, OSError) as error:
                    problems.append(str(as_app_error(error)))
            return attached, problems

        def add(result: tuple[list[Attachment], list[str]]) -> None:
            current = self._conversation
            if current.chat.id != chat_id:
                services.tasks.failed.emit("The files were not attached, because another chat was opened meanwhile.")
                return
            if raw:
                self.box.insertPlainText("".join(file.text for file in result[0]))
            else:
                current.change(draft_attachments=(*current.chat.draft_attachments, *result[0]))
            current.refuse(" ".join(result[1]))

        raw = conversation.chat.raw
        services.tasks.run(read, add)

    def _markers(self) -> Mapping[str, int]:
        return checked.markers if (checked := self._conversation.outlook.checked) else {}

    def _show_marker_chips(self, markers: Mapping[str, int]) -> None:
        if markers or self._highlighter:
            from desktopchat.ui.tokens.markers import MarkerHighlighter

            self._highlighter = self._highlighter or MarkerHighlighter(self.box.document())
            self._highlighter.set_markers(markers)

    def _close_opening(self) -> None:
        self._begin.setChecked(False)
        self.opening.clear()
        self.opening.hide()

    def _send_or_stop(self) -> None:
        self._conversation.stop() if self._conversation.is_busy else self.send()

    def _detach(self, index: int) -> None:
        kept = self._conversation.chat.draft_attachments
        self._conversation.change(draft_attachments=kept[:index] + kept[index + 1 :])
