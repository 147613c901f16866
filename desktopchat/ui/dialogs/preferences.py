from collections.abc import Callable

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from desktopchat.core.units import format_bytes
from desktopchat.ui.fields import Number
from desktopchat.ui.widgets import Button, column, label, row
from desktopchat.viewmodels.services import Services


class PreferencesDialog(QDialog):
    def __init__(self, services: Services, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Preferences")
        self._services = services
        preferences, change = services.settings.preferences, services.settings.change
        self.read_ahead = QCheckBox("Read ahead")
        self.read_ahead.setChecked(preferences.read_ahead)
        self.read_ahead.toggled.connect(lambda on: change(read_ahead=on))
        self.speculate = QCheckBox("Speed up repeated text")
        self.speculate.setChecked(preferences.speculate)
        self.speculate.toggled.connect(lambda on: change(speculate=on))
        self.memory, self.disk = Number("Memory budget", 0, 10**6), Number("Disk budget", 0, 10**7)
        for field, value in ((self.memory, preferences.context_memory_mb), (self.disk, preferences.context_disk_mb)):
            field.show_value(value)
            field.edited.connect(self._change_budgets)
        self.usage = label(look="caption")
        self.setLayout(
            column(
                label("Speed", "heading"),
                self.read_ahead,
                label(
                    "The model reads while you type, so the reply starts at once. Turn it off to save battery.",
                    "caption",
                    True,
                ),
                self.speculate,
                label(
                    "Drafts tokens from text that is already in the chat. The model still chooses every one.",
                    "caption",
                    True,
                ),
                row(label("Saved contexts", "heading"), margins=(0, 12, 0, 0)),
                label(
                    "What the model has read of each chat is kept, so it never has to read it again.", "caption", True
                ),
                row(label("In memory, at most (MB)"), None, self.memory),
                row(label("On disk, at most (MB)"), None, self.disk),
                row(self.usage, None, Button("Clear", self._clear)),
                None,
                row(None, Button("Done", self.accept, "primary"), margins=(0, 12, 0, 0)),
                margins=20,
            )
        )
        self.setMinimumWidth(460)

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
