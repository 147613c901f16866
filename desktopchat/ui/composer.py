"""Where messages are written."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QMimeData, Qt, Signal
from PySide6.QtGui import QGuiApplication, QInputMethodEvent, QKeyEvent, QKeySequence, QResizeEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QLineEdit, QSizePolicy

from desktopchat.core.chat import MAX_MESSAGE_CHARACTERS
from desktopchat.core.errors import AppError, as_app_error
from desktopchat.core.files import read_text, valid_unicode
from desktopchat.core.parts import Document
from desktopchat.core.units import counted
from desktopchat.exchange.attachments import read_attachment
from desktopchat.ui import theme
from desktopchat.ui.dialogs import files
from desktopchat.ui.fields import ENTER_KEYS, TextBox
from desktopchat.ui.widgets import ChipList, ElidedLabel, IconButton, column, progress_bar, restyle, row
from desktopchat.viewmodels.conversation import Conversation

if TYPE_CHECKING:
    from desktopchat.ui.tokens.markers import MarkerHighlighter

_MOST_LINES = 9


class MessageBox(TextBox):
    """Grows with its text. Ctrl+Enter submits and Shift+Enter breaks the line; Enter does what the user prefers."""

    enter_submits = True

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
        elif event.key() in ENTER_KEYS and self._submits(event.modifiers()):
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

    def _submits(self, modifiers: Qt.KeyboardModifier) -> bool:
        is_plain = not modifiers & Qt.KeyboardModifier.ShiftModifier
        return bool(modifiers & Qt.KeyboardModifier.ControlModifier) or (is_plain and self.enter_submits)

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
        self.attachments = ChipList()
        self.prefill = QLineEdit(placeholderText="The reply begins with…")
        self.prefill.setAccessibleName("The reply's first words")
        self._attach = IconButton("attach", "Attach files", self.choose_files)
        self._insert = IconButton("tokens", "Insert a special token", self.pick_marker)
        self._begin = IconButton("quote", "Begin the reply with my words", self.toggle_prefill)
        self._begin.setCheckable(True)
        self.meter = ElidedLabel(look="caption")
        self.meter.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._fullness = progress_bar("Context used")
        self._fullness.setFixedWidth(40)
        self.send_button = IconButton("send", "Send", self._send_or_stop, "primary")
        tools = row(
            row(self._attach, self._insert, self._begin, spacing=0), (self.meter, 1), self._fullness, self.send_button
        )
        text = column(self.attachments, self.box, self.prefill, margins=(4, 0, 4, 0))
        self.setLayout(column(text, tools, spacing=4, margins=(10, 10, 8, 8)))
        self.prefill.hide()

        self.box.textChanged.connect(lambda: self._conversation.type(self.box.text()))
        self.box.submitted.connect(self.send)
        self.box.focus_changed.connect(partial(restyle, self, "focused"))
        self.box.files_pasted.connect(self.attach)
        self.box.refused.connect(lambda reason: self._conversation.refuse(reason))
        self.prefill.textEdited.connect(lambda text: self._conversation.change_unsent(prefill=valid_unicode(text)))
        self.prefill.returnPressed.connect(self.send)
        self.attachments.removed.connect(self._detach)

    def show_conversation(self, conversation: Conversation) -> None:
        self._conversation = conversation
        # Setting the text also clears the undo history, which belongs to the other chat.
        self.box.setPlainText(conversation.chat.unsent.text)
        self.box.moveCursor(QTextCursor.MoveOperation.End)
        self._show_prefill(False)
        self.update_state()

    def update_state(self) -> None:
        conversation = self._conversation
        unsent, is_raw = conversation.chat.unsent, conversation.options.raw
        self.box.show_text(unsent.text)
        if unsent.prefill != self.prefill.text():
            self.prefill.setText(unsent.prefill)
        if unsent.prefill:
            self._show_prefill(True)
        keys = QKeySequence("Ctrl+Enter").toString(QKeySequence.SequenceFormat.NativeText)
        hint = "" if self.box.enter_submits else f" ({keys} sends)"
        self.box.setPlaceholderText(("Raw prompt" if is_raw else "Message") + hint)
        self._show_marker_chips(self._markers() if is_raw else {})
        self._insert.setVisible(is_raw)
        self._insert.setEnabled(bool(self._markers()))
        self._attach.become("attach", "Load the prompt from a file" if is_raw else "Attach files")
        self.send_button.become(*(("stop", "Stop") if conversation.is_busy else ("send", "Send")))
        self.send_button.setEnabled(conversation.is_busy or bool(unsent.text.strip() or unsent.documents))
        preview = conversation.preview.prompt
        costs = preview.document_tokens if preview and len(preview.document_tokens) == len(unsent.documents) else ()
        texts = [file.name for file in unsent.documents]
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
        if self._conversation.send():
            self._show_prefill(bool(self._conversation.chat.unsent.prefill))
            self.box.setFocus()

    def toggle_prefill(self) -> None:
        if self.prefill.isHidden():
            self._show_prefill(True)
            self.prefill.setFocus()
        else:
            self._conversation.change_unsent(prefill="")
            self._show_prefill(False)

    def pick_marker(self) -> None:
        from desktopchat.ui.tokens.markers import MarkerPicker

        if self._conversation.options.raw:
            MarkerPicker(self._markers(), self._insert, self.box.insertPlainText)

    def choose_files(self) -> None:
        files.choose_many(self, "Attach files", self.attach)

    def attach(self, paths: list[Path]) -> None:
        """In a raw chat, a file becomes the prompt itself, where its markers can be seen."""
        conversation = self._conversation
        services, chat_id = conversation.services, conversation.id

        def read() -> tuple[list[Document], list[str]]:
            attached, problems = [], []
            for path in paths:
                try:
                    attached.append(Document(path.name, read_text(path)) if raw else read_attachment(path))
                except (AppError, OSError) as error:
                    problems.append(str(as_app_error(error)))
            return attached, problems

        def add(result: tuple[list[Document], list[str]]) -> None:
            current = self._conversation
            if current.id != chat_id:
                services.tasks.failed.emit("The files were not attached, because another chat was opened meanwhile.")
                return
            if raw:
                self.box.insertPlainText("".join(file.text for file in result[0]))
            else:
                current.change_unsent(documents=(*current.chat.unsent.documents, *result[0]))
            current.refuse(" ".join(result[1]))

        raw = conversation.options.raw
        services.tasks.run(read, add)

    def _markers(self) -> Mapping[str, int]:
        return checked.markers if (checked := self._conversation.preview.checked) else {}

    def _show_marker_chips(self, markers: Mapping[str, int]) -> None:
        if markers or self._highlighter:
            from desktopchat.ui.tokens.markers import MarkerHighlighter

            self._highlighter = self._highlighter or MarkerHighlighter(self.box.document())
            self._highlighter.set_markers(markers)

    def _show_prefill(self, is_shown: bool) -> None:
        self._begin.setChecked(is_shown)
        self.prefill.setVisible(is_shown)

    def _send_or_stop(self) -> None:
        self._conversation.stop() if self._conversation.is_busy else self.send()

    def _detach(self, index: int) -> None:
        kept = self._conversation.chat.unsent.documents
        self._conversation.change_unsent(documents=kept[:index] + kept[index + 1 :])
