from collections.abc import Callable

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QKeySequence, QShowEvent
from PySide6.QtWidgets import QCheckBox, QDialog, QLabel, QScrollArea, QWidget

from desktopchat.core.units import format_bytes
from desktopchat.ui.fields import Choice, Number
from desktopchat.ui.widgets import Button, column, frame, label, row, usable_size
from desktopchat.viewmodels.services import Services


def _note(text: str) -> QLabel:
    return label(text, "caption", wrap=True)


class PreferencesDialog(QDialog):
    def __init__(self, services: Services, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Preferences")
        self._services = services
        preferences, change = services.settings.preferences, services.settings.change
        self.read_ahead, self.speculate = (
            self._switch("Read ahead", "read_ahead"),
            self._switch("Guess ahead", "speculate"),
        )
        self.model_titles = self._switch("Let the model name new chats", "model_titles")
        ctrl_enter = QKeySequence("Ctrl+Enter").toString(QKeySequence.SequenceFormat.NativeText)
        self.send_key = Choice("Send with", [("Enter", True), (ctrl_enter, False)])
        self.send_key.setMinimumContentsLength(10)
        self.send_key.show_value(preferences.enter_sends)
        self.send_key.picked.connect(lambda enter_sends: change(enter_sends=enter_sends))
        self.memory, self.disk = Number("Memory budget", 0, 10**6), Number("Disk budget", 0, 10**7)
        for field, value in ((self.memory, preferences.context_memory_mb), (self.disk, preferences.context_disk_mb)):
            field.show_value(value)
            field.edited.connect(self._change_budgets)
        self.usage = label(look="caption")
        content = column(
            label("Chatting", "heading"),
            row(label("Send a message with"), None, self.send_key),
            self.model_titles,
            row(label("Speed", "heading"), margins=(0, 12, 0, 0)),
            self.read_ahead,
            _note("The model reads while you type, so the reply starts at once. Turn it off to save battery."),
            self.speculate,
            _note("Guesses come from the chat, or from a smaller model. Yours still chooses every word."),
            row(label("Saved contexts", "heading"), margins=(0, 12, 0, 0)),
            _note("What the model has read of each chat is kept, so it never has to read it again."),
            row(label("On disk, at most (MB)"), None, self.disk),
            row(label("In memory, for what the disk cannot take (MB)"), None, self.memory),
            row(self.usage, None, Button("Clear", self._clear)),
            None,
            margins=(20, 20, 20, 0),
        )
        scroller = QScrollArea(widgetResizable=True)
        scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroller.setWidget(frame(content))
        buttons = row(None, Button("Done", self.accept, "primary"), margins=(20, 8, 20, 16))
        self.setLayout(column((scroller, 1), buttons, spacing=0))
        width = int(48 * self.font().pointSizeF())
        height = content.totalHeightForWidth(width) + buttons.totalSizeHint().height() + 24
        self.resize(QSize(width, height).boundedTo(usable_size(self)))

    def _switch(self, title: str, preference: str) -> QCheckBox:
        settings, box = self._services.settings, QCheckBox(title)
        box.setChecked(getattr(settings.preferences, preference))
        box.toggled.connect(lambda on: settings.change(**{preference: on}))
        return box

    def showEvent(self, event: QShowEvent) -> None:
        self._after(lambda: None)

    def _change_budgets(self) -> None:
        service = self._services.chats
        self._services.settings.change(context_memory_mb=self.memory.number(), context_disk_mb=self.disk.number())
        self._after(lambda: service.contexts.trim(service.settings.preferences.context_disk_mb * 1_000_000))

    def _clear(self) -> None:
        self._after(self._services.chats.contexts.clear)

    def _after(self, work: Callable[[], None]) -> None:
        def measure() -> tuple[int, int]:
            work()
            return self._services.chats.pool.measure_cache(), self._services.chats.contexts.usage()

        def show(usage: tuple[int, int]) -> None:
            self.usage.setText(f"Now {format_bytes(usage[0])} in memory and {format_bytes(usage[1])} on disk")

        self._services.tasks.run(measure, show)
