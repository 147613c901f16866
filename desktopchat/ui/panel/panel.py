from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPlainTextEdit, QScrollArea

from desktopchat.ui.panel.hardware import HardwareSection
from desktopchat.ui.panel.sampling import SamplingSection, SteeringSection
from desktopchat.ui.panel.system_prompt import SystemPromptSection
from desktopchat.ui.panel.template import TemplateSection
from desktopchat.ui.widgets import column, frame
from desktopchat.viewmodels.workspace import Workspace


class Panel(QScrollArea):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(widgetResizable=True)
        self.setObjectName("panel")
        self.setAccessibleName("Chat settings")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.system_prompt, self.template = SystemPromptSection(workspace), TemplateSection(workspace)
        self.sampling, self.steering = SamplingSection(workspace), SteeringSection(workspace)
        self.hardware = HardwareSection(workspace)
        self._sections = (self.system_prompt, self.template, self.sampling, self.hardware, self.steering)
        self.setWidget(frame(column(*self._sections, None, spacing=20, margins=(16, 10, 8, 16)), "panelContent"))
        workspace.current_changed.connect(self._forget_typing)
        for signal in (
            workspace.shown.chat_changed,
            workspace.shown.preview_changed,
            workspace.services.library.engine_changed,
        ):
            signal.connect(self.refresh)

    def refresh(self) -> None:
        if self.isVisible():
            for section in self._sections:
                section.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def _forget_typing(self) -> None:
        """Undo in a text box must not bring back another chat's text."""
        self.refresh()
        for box in self.findChildren(QPlainTextEdit):
            box.document().clearUndoRedoStacks()
