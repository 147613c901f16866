from PySide6.QtWidgets import QMenu

from desktopchat.paths import RESOURCES
from desktopchat.ui.fields import Choice, Number, StopTexts, TextBox
from desktopchat.ui.panel.section import Section, field_row
from desktopchat.ui.widgets import IconButton, add_action
from desktopchat.viewmodels.workspace import Workspace


class SteeringSection(Section):
    title, scope = "Steering", "chat"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.mode = Choice("Kind of chat", [("Chat, with a template", False), ("Raw completion, without", True)])
        self.stop_texts = StopTexts()
        self.turn_limit = Number("Turn limit", 1, 1000)
        self.turn_limit.setToolTip(
            "Above 1, the model goes on past the end of its turn, and each turn becomes a message."
        )
        self.grammar = TextBox("Grammar", "A GBNF grammar that replies must follow", lines=3)
        grammar_heading = field_row("Grammar", IconButton("more", "Grammar actions").opens(self._fill_menu))
        self.lay_out(
            self.mode, self.stop_texts, field_row("Turn limit", self.turn_limit), grammar_heading, self.grammar
        )
        self.mode.picked.connect(lambda raw: self.conversation.change(raw=raw))
        self.stop_texts.edited.connect(lambda texts: self.conversation.change(stop_texts=texts))
        self.turn_limit.edited.connect(lambda limit: self.conversation.change(turn_limit=limit))
        self.grammar.textChanged.connect(lambda: self.conversation.change(grammar=self.grammar.text()))

    @property
    def is_customised(self) -> bool:
        options = self.conversation.options
        return bool(options.raw or options.stop_texts or options.grammar or options.turn_limit > 1)

    def show_values(self) -> None:
        options = self.conversation.options
        self.mode.show_value(options.raw)
        self.stop_texts.show_texts(options.stop_texts)
        self.turn_limit.show_value(options.turn_limit)
        self.grammar.show_text(options.grammar)

    def _fill_menu(self, menu: QMenu) -> None:
        add_action(menu, "JSON", lambda: self.conversation.change(grammar=(RESOURCES / "json.gbnf").read_text("utf-8")))
        add_action(menu, "Load from a file…", lambda: self.load_text("Load a grammar", "grammar"))
        add_action(menu, "No grammar", lambda: self.conversation.change(grammar=""))
