"""Training examples, and how a model takes them."""

import math
from enum import StrEnum

from msgspec import Struct

from desktopchat.core.chat import Message
from desktopchat.core.tools import Tool

# The label that trainers give a token that is not to be learnt.
IGNORED_LABEL = -100


class Example(Struct, frozen=True):
    """A chat, or else what a trainer has already made of one: its text, or its ids."""

    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    # The ids of replies that are there to be read, and not to be learnt.
    masked: frozenset[str] = frozenset()
    # Markers in it are real.
    text: str = ""
    ids: tuple[int, ...] = ()
    labels: tuple[int, ...] = ()
    # The text has yet to pass a tokenizer, which adds BOS if the vocabulary wants one.
    gets_bos: bool = False


class Scoring(Struct, frozen=True):
    examples: tuple[Example, ...]
    # Otherwise they are only tokenised and checked.
    computes: bool = True
    # With spellings, ranks and alternatives.
    is_detailed: bool = True
    # Where the trainer cuts an example off. The context's size, if that is less.
    longest: int | None = None


class Fault(StrEnum):
    TOO_LONG = "too-long"
    NO_END_TOKEN = "no-end-token"
    MARKER_AS_TEXT = "marker-as-text"
    DOUBLE_BOS = "double-bos"
    DROPPED_TURN = "dropped-turn"
    NO_REPLY = "no-reply"
    UNREADABLE = "unreadable"


class Problem(Struct, frozen=True):
    code: Fault
    message: str
    # Of the token that shows it.
    position: int | None = None


def loss_of(logprobs: list[float | None]) -> float | None:
    scored = [each for each in logprobs if each is not None]
    return abs(math.fsum(scored)) / len(scored) if scored else None
