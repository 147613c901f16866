"""Named sets of a chat's options."""

from PySide6.QtWidgets import QMenu, QWidget

from desktopchat.core.settings import Preset
from desktopchat.ui.dialogs.questions import ask_text, confirm
from desktopchat.ui.fields import Choice
from desktopchat.ui.widgets import IconButton, add_action, label, row
from desktopchat.viewmodels.workspace import Workspace

# No preset can have this name.
_DEFAULTS = ""


class PresetBar(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._settings = workspace, workspace.services.settings
        # The preset that each chat was last seen to match, which its later changes can be saved to.
        self._last_matched: dict[str, str] = {}
        self.picker = Choice("Preset")
        self.picker.setToolTip("A system prompt with its sampling and steering.")
        more = IconButton("more", "Preset actions").opens(self._fill_menu)
        self.setLayout(row(label("Preset", "heading"), (self.picker, 1), more, margins=(6, 0, 0, 8)))
        self.picker.picked.connect(self._apply)

    @property
    def _saved(self) -> dict[str, Preset]:
        return self._settings.preferences.presets

    @property
    def _choices(self) -> dict[str, Preset]:
        return self._saved | {_DEFAULTS: Preset(self._workspace.current.model_settings.system_prompt)}

    @property
    def _base(self) -> str:
        return name if (name := self._last_matched.get(self._workspace.current.id, "")) in self._saved else _DEFAULTS

    def refresh(self) -> None:
        conversation = self._workspace.current
        now, choices = Preset.of(conversation.options), self._choices
        matched = next((name for name in (self._base, *choices) if choices[name] == now), None)
        if matched is not None:
            self._last_matched[conversation.id] = matched
        self.picker.set_options((name or "Defaults", name) for name in sorted(choices, key=str.casefold))
        self.picker.setPlaceholderText(f"{self._base} (changed)" if self._base else "Custom")
        self.picker.show_value(matched)

    def _apply(self, name: str) -> None:
        def apply() -> None:
            self._last_matched[conversation.id] = name
            conversation.change(**vars(self._choices[name]))
            self.refresh()

        conversation, choices = self._workspace.current, self._choices.values()
        typed = {field: getattr(conversation.options, field) for field in ("system_prompt", "grammar")}
        lost = [
            field for field, text in typed.items() if text and all(getattr(each, field) != text for each in choices)
        ]
        if lost:
            self.refresh()
            what = " and ".join(lost).replace("_", " ")
            confirm(self, "Use preset", f"Replace this chat’s {what}, which no preset holds?", "Replace", apply)
        else:
            apply()

    def _fill_menu(self, menu: QMenu) -> None:
        conversation, base = self._workspace.current, self._base
        now = Preset.of(conversation.options)

        def save(name: str) -> None:
            self._last_matched[conversation.id] = name
            self._settings.change(presets=self._saved | {name: now})

        def save_new(name: str) -> None:
            if name in self._saved:
                confirm(self, "Save preset", f"Replace the preset “{name}”?", "Replace", lambda: save(name))
            else:
                save(name)

        def delete() -> None:
            self._settings.change(presets={name: each for name, each in self._saved.items() if name != base})

        add_action(menu, "Save as a preset…", lambda: ask_text(self, "Save preset", "Name of the preset", save_new))
        if base:
            add_action(menu, f"Update “{base}”", lambda: save(base), self._saved[base] != now)
            add_action(
                menu,
                f"Delete “{base}”",
                lambda: confirm(self, "Delete preset", f"Delete the preset “{base}”?", "Delete", delete),
            )
