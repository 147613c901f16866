"""LaTeX formulas as SVG. They are typeset in child processes, since a short formula can take for ever."""

import atexit
import contextlib
import json
import subprocess
import threading
from functools import lru_cache
from typing import NamedTuple

from desktopchat.core.children import start_child

MAX_FORMULA_CHARACTERS = 2000
SIZE = 16


class Drawing(NamedTuple):
    """Black glyphs, for text that is SIZE high."""

    svg: str
    width: float
    above_baseline: float
    below_baseline: float


class TooSlow:
    """The answer for a formula that ran out of time."""


class Typesetter:
    """One child, which gives each formula so many seconds of processor time. Any thread may use it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self.draw = lru_cache(maxsize=4096)(self._draw)
        atexit.register(self.close)

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def _draw(self, formula: str, inline: bool) -> Drawing | TooSlow | None:
        """None if the formula is malformed, or if a drawing would leave some of it out."""
        if len(formula) > MAX_FORMULA_CHARACTERS:
            return None
        request = json.dumps([formula, inline, self._seconds]).encode() + b"\n"
        with self._lock:
            # A child that has been idle for long ends, to give its memory back.
            answer = json.loads(self._ask(request) or self._ask(request) or "null")
        return TooSlow() if answer == "slow" else Drawing(*answer) if answer else None

    def _ask(self, request: bytes) -> bytes:
        with contextlib.suppress(OSError, ValueError):
            child = self._child = self._child or start_child("desktopchat.markup.maths_child")
            assert child.stdin and child.stdout
            child.stdin.write(request)
            child.stdin.flush()
            if (answer := child.stdout.readline()).endswith(b"\n"):
                return answer
        self.close()
        return b""


# Nearly every formula is quick. The others are tried again in a queue of their own, where they hold up only each other.
QUICK, PATIENT = Typesetter(0.2), Typesetter(2)


def draw(formula: str, inline: bool) -> Drawing | None:
    """Waits for the drawing, so the window's thread never calls this."""
    for typesetter in (QUICK, PATIENT):
        if not isinstance(result := typesetter.draw(formula, inline), TooSlow):
            return result
    return None
