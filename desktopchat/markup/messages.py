"""How each kind of message is read."""

from desktopchat.markup.flatten import Flattener
from desktopchat.markup.lines import Line, plain_lines
from desktopchat.markup.parser import markdown
from desktopchat.markup.typed import typed_lines


def markdown_lines(text: str, coloured: bool = True) -> list[Line]:
    return Flattener(markdown().parse(text), coloured=coloured).lines


def message_lines(role: str, text: str, is_raw: bool, coloured: bool = True) -> list[Line]:
    """A chat in raw mode has no markup at all."""
    if is_raw:
        return plain_lines(text)
    return markdown_lines(text, coloured) if role == "assistant" else typed_lines(text, coloured)
