from PySide6.QtWidgets import QMenu

from desktopchat.ui.dialogs.questions import ask_text
from desktopchat.ui.fields import Choice, TextBox
from desktopchat.ui.panel.section import Section
from desktopchat.ui.widgets import IconButton, add_action
from desktopchat.viewmodels.workspace import Workspace


class SystemPromptSection(Section):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.presets = Choice("System prompt presets")
        self.presets.setPlaceholderText("Presets")
        self.text = TextBox("System prompt", "How the model should behave in this chat", lines=5)
        self.more = IconButton("more", "System prompt actions").opens(self._fill_menu)
        self.lay_out("System prompt", self.more, self.presets, self.text)
        self.text.textChanged.connect(lambda: self.conversation.change(system_prompt=self.text.text()))
        self.presets.picked.connect(lambda name: self.conversation.change(system_prompt=self._presets[name]))
        self.services.settings.preferences_changed.connect(self.refresh)

    @property
    def _presets(self) -> dict[str, str]:
        return self.services.settings.preferences.system_presets

    def refresh(self) -> None:
        self.setVisible(not self.conversation.options.raw)
        self.text.show_text(self.conversation.options.system_prompt)
        self.presets.set_options((name, name) for name in sorted(self._presets, key=str.casefold))
        self.presets.show_value(self._current_preset())
        self.presets.setVisible(bool(self._presets))

    def _current_preset(self) -> str | None:
        return next(
            (name for name, text in self._presets.items() if text == self.conversation.options.system_prompt), None
        )

    def _fill_menu(self, menu: QMenu) -> None:
        conversation, settings = self.conversation, self.services.settings
        text, preset = conversation.options.system_prompt, self._current_preset()

        def save(name: str) -> None:
            settings.change(system_presets=self._presets | {name: text})

        def delete() -> None:
            settings.change(system_presets={name: each for name, each in self._presets.items() if name != preset})

        add_action(
            menu, "Save as a preset…", lambda: ask_text(self, "Save preset", "Name of the preset", save), bool(text)
        )
        add_action(menu, "Delete this preset", delete, preset is not None)
        add_action(menu, "Load from a file…", lambda: self.load_text("Load a system prompt", "system_prompt"))
        is_default = bool(text) and text == conversation.model_settings.system_prompt
        default = add_action(
            menu,
            "Default for new chats with this model",
            lambda: conversation.change_model_settings(system_prompt="" if is_default else text),
            bool(conversation.options.model),
        )
        default.setCheckable(True)
        default.setChecked(is_default)
