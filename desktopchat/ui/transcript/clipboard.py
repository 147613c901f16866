"""Selected lines as the clipboard holds them: as plain text, and as rich text for programs that take it."""

from collections.abc import Iterable
from typing import NamedTuple

from PySide6.QtCore import QMimeData, QStringListModel

from desktopchat.markup.html import to_pasted_html
from desktopchat.markup.lines import Line, Run, Shape
from desktopchat.markup.plain import to_text


class Copied(NamedTuple):
    text: str
    html: str

    def as_mime_data(self) -> QMimeData:
        # Qt makes this one. The clipboard may outlive the interpreter, and then crashes on one that Python made.
        model = QStringListModel([""])
        data = model.mimeData([model.index(0)])
        data.clear()
        data.setText(self.text)
        data.setHtml(f'<meta charset="utf-8">{self.html}')
        return data


def copied(lines: list[Line]) -> Copied:
    return Copied(to_text(lines), to_pasted_html(lines))


def copied_turns(turns: Iterable[tuple[str, list[Line]]]) -> Copied:
    """Each under its author's name, if there are several."""
    turns = [(author, lines) for author, lines in turns if lines]
    if len(turns) == 1:
        return copied(turns[0][1])
    titled = [
        (copied([Line(Shape.PARAGRAPH, (Run(f"{author}:", bold=True),))]), copied(lines)) for author, lines in turns
    ]
    return Copied(
        "\n\n".join(f"{title.text}\n{body.text}" for title, body in titled),
        "".join(title.html + body.html for title, body in titled),
    )
