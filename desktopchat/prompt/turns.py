"""Reshapes stored messages into the turns that a template accepts. The stored chat is never changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from desktopchat.core.chat import Message, StopReason
from desktopchat.core.files import valid_unicode
from desktopchat.core.tokens import Origin

_ORIGINS = {"system": Origin.SYSTEM, "user": Origin.USER, "assistant": Origin.EARLIER_REPLY}


@dataclass(frozen=True)
class Part:
    """Text that did not come from the template."""

    text: str
    origin: Origin
    # Everything that the model generated for the message that this text is from.
    ids: tuple[int, ...] = ()
    is_reasoning: bool = False


@dataclass
class Turn:
    role: str
    content: list[Part]
    reasoning: list[Part] = field(default_factory=list)
    # A role that the model wrote, and so untrusted text.
    speaker: str = ""


@dataclass(frozen=True)
class Habits:
    """What a template needs of its input, as found by trying it."""

    variables: dict[str, object] = field(default_factory=dict)
    needs_reasoning_field: bool = False
    takes_system: bool = True
    takes_later_system: bool = True
    takes_repeated_roles: bool = True
    takes_opening_reply: bool = True
    takes_speakers: bool = False


def to_turns(system_prompt: str, messages: Sequence[Message], habits: Habits) -> list[Turn]:
    system = [Message("system", system_prompt)] if system_prompt.strip() else []
    turns: list[Turn] = []
    folding = False
    for message in [*system, *messages]:
        if _never_began(message):
            continue
        turn = _turn(message, habits)
        folded = turn.role == "system" and not (habits.takes_later_system if turns else habits.takes_system)
        if folded:
            turn.role = "user"
        if turn.role == "assistant" and not habits.takes_opening_reply and all(t.role == "system" for t in turns):
            turns.append(Turn("user", []))
        repeats = bool(turns) and turns[-1].role == turn.role and not turn.speaker
        if repeats and (folding or folded or not habits.takes_repeated_roles):
            turns[-1].content += turn.content
        else:
            turns.append(turn)
        folding = folded
    return turns


def _never_began(message: Message) -> bool:
    return message.reply is not None and not message.content and message.reply.stop.reason is not StopReason.EOG


def _turn(message: Message, habits: Habits) -> Turn:
    ids = message.reply.token_ids if message.reply else ()
    origin = _ORIGINS[message.role]
    reasoning = [Part(valid_unicode(message.reasoning), origin, ids, is_reasoning=True)] if message.reasoning else []
    role, speaker = message.role, ""
    if message.speaker.casefold() == "user":
        role = "user"
    elif habits.takes_speakers and message.speaker not in ("assistant", "model"):
        speaker = message.speaker
    return Turn(role, [Part(valid_unicode(message.full_text), origin, ids)], reasoning, speaker)
