"""Parses a growing text, doing again only the blocks at its end."""

import re

from desktopchat.markup.flatten import Flattener
from desktopchat.markup.highlight import code_block
from desktopchat.markup.lines import Line
from desktopchat.markup.parser import markdown

_OPENING_FENCE = re.compile(r"(`{3,}|~{3,})([^`\n]*)\n")


class MarkdownStream:
    def __init__(self) -> None:
        self._settled_text = ""
        self._settled_lines: list[Line] = []
        self._ones: int | None = 0

    def lines(self, text: str) -> list[Line]:
        """The same result whatever texts came before."""
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled_lines, self._ones = "", [], 0
        tail = text[len(self._settled_text) :]
        if (code := _open_code_block(tail)) is not None:
            return self._settled_lines + code
        flat = Flattener(markdown().parse(tail), self._ones)
        source = tail.split("\n")
        # The last block's first line may yet turn out to belong to the block before it, unless it opens a fence.
        code = _open_code_block("\n".join(source[flat.starts[-1][0] :])) if flat.starts else None
        if code is None and len(flat.starts) < 3:
            return self._settled_lines + flat.lines
        row, count, self._ones = flat.starts[-2 if code is None else -1]
        self._settled_text += "".join(f"{line}\n" for line in source[:row])
        self._settled_lines += flat.lines[:count]
        return self._settled_lines + (code or flat.lines[count:])


def _open_code_block(text: str) -> list[Line] | None:
    """The lines of a text that is one unclosed code block. The parser would be slow on a long one."""
    if not (opening := _OPENING_FENCE.match(text)):
        return None
    code = text[opening.end() :]
    if opening[1] in code and re.search(rf"^ {{0,3}}{opening[1]}{opening[1][0]}*[ \t]*$", code, re.MULTILINE):
        return None
    # The parser, too, leaves out a last line that is only indentation so far.
    return code_block(code if code.rpartition("\n")[2].strip(" \t") else code.rstrip(" \t"), opening[2])
