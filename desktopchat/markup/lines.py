"""Rendered text as plain data: one Line for each paragraph that a view draws."""

import re
from enum import Enum, auto
from typing import NamedTuple


class Run(NamedTuple):
    text: str
    bold: bool = False
    italic: bool = False
    struck: bool = False
    code: bool = False
    link: str = ""
    # The LaTeX to draw in place of the text.
    formula: str = ""
    # A highlighting class, such as "keyword".
    syntax: str = ""


Runs = tuple[Run, ...]


class Shape(Enum):
    PARAGRAPH = auto()
    PLAIN = auto()
    HEADING = auto()
    CODE_HEADER = auto()
    CODE = auto()
    FORMULA = auto()
    RULE = auto()
    TABLE = auto()


class Table(NamedTuple):
    rows: tuple[tuple[Runs, ...], ...]
    alignments: tuple[str, ...]


class Line(NamedTuple):
    shape: Shape
    runs: Runs = ()
    indent: int = 0
    quotes: int = 0
    bullet: str = ""
    level: int = 0
    table: Table | None = None


def is_web_address(address: str) -> bool:
    return bool(re.match(r"https?://[^\s/]", address, re.IGNORECASE))


def plain_lines(text: str) -> list[Line]:
    """Text with no markup at all."""
    return [Line(Shape.PLAIN, (Run(line),)) for line in text.split("\n")]


def code_at(lines: list[Line], header: int) -> str:
    """The source of the code block that begins with the line at `header`."""
    end = next((n for n in range(header + 1, len(lines)) if lines[n].shape is not Shape.CODE), len(lines))
    return "\n".join("".join(run.text for run in line.runs) for line in lines[header + 1 : end])
