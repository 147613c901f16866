from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtWidgets import QMenu

from desktopchat.core.settings import DEFAULT_SAMPLING, SAMPLING_RANGES, Sampling
from desktopchat.paths import RESOURCES
from desktopchat.ui.fields import Number, StopTexts, TextBox
from desktopchat.ui.panel.section import Section, field_row
from desktopchat.ui.widgets import IconButton, add_action, label, row
from desktopchat.viewmodels.workspace import Workspace

# Each setting's title, decimals, the word for having none, and what it does.
_SETTINGS = {
    "temperature": ("Temperature", 4, "", "Higher is more varied. 0 always takes the likeliest token."),
    "top_k": ("Top-k", 0, "", "Only this many of the likeliest tokens are considered. 0 is all."),
    "top_p": ("Top-p", 4, "", "Only the likeliest tokens that add up to this probability are considered."),
    "min_p": ("Min-p", 4, "", "Tokens less likely than this share of the likeliest are left out."),
    "repeat_penalty": ("Repeat penalty", 4, "", "Above 1, the reply’s last 64 tokens become less likely."),
    "max_tokens": ("Reply limit", 0, "None", "The most tokens in a reply. Empty the field for no limit."),
    "seed": ("Seed", 0, "Random", "Empty the field to give each reply a fresh seed."),
}


class SamplingSection(Section):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.fields = {}
        for name, (title, decimals, unset, about) in _SETTINGS.items():
            field = self.fields[name] = Number(title, *SAMPLING_RANGES[name], decimals, unset)
            field.setToolTip(about)
            field.edited.connect(partial(self._change, name))
        self._reset = IconButton(
            "retry", "Back to the model’s defaults", lambda: self.conversation.change(sampling=Sampling())
        )
        self.lay_out(
            "Sampling", self._reset, *(field_row(_SETTINGS[name][0], field) for name, field in self.fields.items())
        )

    def refresh(self) -> None:
        chosen, file = self.conversation.options.sampling, self.conversation.preview.file
        effective = chosen.over(file.sampling if file else DEFAULT_SAMPLING)
        for name, field in self.fields.items():
            field.show_value(getattr(effective, name))
        self._reset.setVisible(chosen != Sampling())

    def _change(self, name: str, value: Any) -> None:
        self.conversation.change(sampling=replace(self.conversation.options.sampling, **{name: value}))


class SteeringSection(Section):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.stop_texts = StopTexts()
        self.turn_limit = Number("Turn limit", 1, 1000)
        self.turn_limit.setToolTip(
            "Above 1, the model goes on past the end of its turn, and each turn becomes a message."
        )
        self.grammar = TextBox("Grammar", "A GBNF grammar that replies must follow", lines=3)
        grammar_heading = row(label("Grammar"), None, IconButton("more", "Grammar actions").opens(self._fill_menu))
        self.lay_out(
            "Steering", None, self.stop_texts, field_row("Turn limit", self.turn_limit), grammar_heading, self.grammar
        )
        self.stop_texts.edited.connect(lambda texts: self.conversation.change(stop_texts=texts))
        self.turn_limit.edited.connect(lambda limit: self.conversation.change(turn_limit=limit))
        self.grammar.textChanged.connect(lambda: self.conversation.change(grammar=self.grammar.text()))

    def refresh(self) -> None:
        options = self.conversation.options
        self.stop_texts.show_texts(options.stop_texts)
        self.turn_limit.show_value(options.turn_limit)
        self.grammar.show_text(options.grammar)

    def _fill_menu(self, menu: QMenu) -> None:
        add_action(menu, "JSON", lambda: self.conversation.change(grammar=(RESOURCES / "json.gbnf").read_text("utf-8")))
        add_action(menu, "Load from a file…", lambda: self.load_text("Load a grammar", "grammar"))
        add_action(menu, "No grammar", lambda: self.conversation.change(grammar=""))
