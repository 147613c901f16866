from PySide6.QtWidgets import QCheckBox

from desktopchat.ui.fields import TextBox
from desktopchat.ui.panel.section import Section
from desktopchat.ui.widgets import IconButton, row
from desktopchat.viewmodels.workspace import Workspace


class SystemPromptSection(Section):
    title, scope = "System prompt", "chat"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.text = TextBox("System prompt", "How the model should behave", lines=4)
        self.is_default = QCheckBox("Start new chats with it")
        self.is_default.setToolTip("For new chats with this model.")
        load = IconButton(
            "folder",
            "Load a system prompt from a file",
            lambda: self.load_text("Load a system prompt", "system_prompt"),
        )
        self.lay_out(self.text, row(self.is_default, None, load))
        self.text.textChanged.connect(lambda: self.conversation.change(system_prompt=self.text.text()))
        self.is_default.clicked.connect(
            lambda on: self.conversation.change_model_settings(system_prompt=self.text.text() if on else "")
        )

    @property
    def is_customised(self) -> bool:
        return bool(self.conversation.options.system_prompt)

    def show_values(self) -> None:
        options = self.conversation.options
        self.setVisible(not options.raw)
        self.text.show_text(options.system_prompt)
        self.is_default.setEnabled(bool(options.model and options.system_prompt))
        self.is_default.setChecked(
            self.is_customised and options.system_prompt == self.conversation.model_settings.system_prompt
        )
