"""Colours code in pieces, so that a growing block costs the same at its end as at its start."""

from functools import cache, lru_cache
from itertools import groupby
from typing import Any

from pygments import lexers
from pygments.lexer import Lexer
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

from desktopchat.markup.lines import Line, Nesting, Run, Shape

_CLASSES = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (String, "string"),
    (Number, "number"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Tag, "keyword"),
    (Name.Builtin, "name"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Decorator, "name"),
    (Name.Attribute, "name"),
    (Generic.Inserted, "string"),
    (Generic.Deleted, "number"),
)
_SHORTEST_PIECE = 16
_USUAL_PIECE = 48
_LONGEST_PIECE = 300
# Some lexers take quadratic time in a line's length.
_LONGEST_LINE = 1000


@cache
def _known_languages() -> frozenset[str]:
    return frozenset(alias for _, aliases, _, _ in lexers.get_all_lexers(plugins=False) for alias in aliases)


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    return lexers.get_lexer_by_name(language) if language in _known_languages() else None


@cache
def _class_of(kind: Any) -> str:
    return next((name for family, name in _CLASSES if kind in family), "")


@lru_cache(maxsize=1024)
def _piece(code: str, language: str, nesting: Nesting) -> tuple[tuple[Line, ...], bool]:
    """The lines of `code`, and whether it ends inside a string or comment."""
    lexer = _lexer(language) if max(map(len, code.split("\n"))) <= _LONGEST_LINE else None
    tokens = [(_class_of(kind), text) for _, kind, text in lexer.get_tokens_unprocessed(code)] if lexer else []
    if "".join(text for _, text in tokens) != code:
        tokens = [("", code)]
    rows: list[list[Run]] = [[]]
    for syntax, group in groupby(tokens, lambda token: token[0]):
        for index, text in enumerate("".join(text for _, text in group).split("\n")):
            rows += [[]] if index else []
            rows[-1] += [Run(text, syntax=syntax)] if text else []
    lines = tuple(Line(Shape.CODE, tuple(row), nesting) for row in rows[:-1])
    return lines, tokens[-1][0] in ("string", "comment")


def code_lines(code: str, language: str, nesting: Nesting = ()) -> list[Line]:
    """A last line with no newline is still being written, and stays plain."""
    *rows, unfinished = code.split("\n")
    lines: list[Line] = []
    while (start := len(lines)) < len(rows):
        end, is_open = start, True
        while is_open and end < min(len(rows), start + _LONGEST_PIECE):
            # Pieces end at blank lines where they can, since a lexer starts afresh in each.
            blanks = (n + 1 for n in range(end + _SHORTEST_PIECE, min(end + _USUAL_PIECE, len(rows))) if not rows[n])
            end = next(blanks, min(end + _USUAL_PIECE, len(rows)))
            piece, is_open = _piece("\n".join(rows[start:end]) + "\n", language.lower(), nesting)
        lines += piece
    return [*lines, Line(Shape.CODE, (Run(unfinished),), nesting)] if unfinished else lines


def code_block(code: str, title: str, nesting: Nesting = (), coloured: bool = True) -> list[Line]:
    """`title` is what follows the opening fence: a language, and perhaps a file's name."""
    header = Line(Shape.CODE_HEADER, (Run(title.strip()),), nesting)
    return [header, *code_lines(code, next(iter(title.split()), "") if coloured else "", nesting)]
