from pathlib import Path

from PySide6.QtWidgets import QHBoxLayout, QWidget

from desktopchat.core.files import read_text
from desktopchat.ui.dialogs import files
from desktopchat.ui.widgets import Item, column, label, row
from desktopchat.viewmodels.conversation import Conversation
from desktopchat.viewmodels.workspace import Workspace


def field_row(title: str, field: QWidget) -> QHBoxLayout:
    return row((label(title, wrap=True), 1), field)


class Section(QWidget):
    """A titled part of the panel, about whichever chat is on show."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.services = workspace.services

    @property
    def conversation(self) -> Conversation:
        return self.workspace.current

    def lay_out(self, title: str, tool: QWidget | None, *items: Item) -> None:
        heading = row(label(title, "heading"), None, *filter(None, [tool]))
        heading.addStrut(26)
        self.setLayout(column(heading, *items, spacing=6))

    def load_text(self, title: str, field: str) -> None:
        """Asks for a text file, and makes it this option of the chat."""
        chat_id = self.conversation.id

        def read(path: Path) -> None:
            self.services.tasks.run(
                lambda: read_text(path).strip(), lambda text: self.workspace.change_options(chat_id, **{field: text})
            )

        files.choose_one(self, title, read)

    def refresh(self) -> None:
        raise NotImplementedError
