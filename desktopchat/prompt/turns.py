"""Reshapes stored messages into the turns that a template accepts. The stored chat is never changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from desktopchat.core.chat import Message, StopReason
from desktopchat.core.errors import AppError
from desktopchat.core.files import valid_unicode
from desktopchat.core.parts import Document, Reasoning, Text
from desktopchat.core.tokens import Origin

_ORIGINS = {"system": Origin.SYSTEM, "user": Origin.USER, "assistant": Origin.EARLIER_REPLY}


@dataclass(frozen=True)
class Passage:
    """Text that did not come from the template."""

    text: str
    origin: Origin
    # The id of its message. Empty for the system prompt.
    source: str = ""
    # Everything that the model generated for the message that this text is from.
    ids: tuple[int, ...] = ()
    is_reasoning: bool = False


@dataclass
class Turn:
    role: str
    content: list[Passage]
    reasoning: list[Passage] = field(default_factory=list)
    # A role that the model wrote, and so untrusted text.
    speaker: str = ""


@dataclass(frozen=True)
class TemplateCapabilities:
    """What a template needs of its input, as found by trying it."""

    variables: dict[str, object] = field(default_factory=dict)
    needs_reasoning_field: bool = False
    takes_system: bool = True
    takes_later_system: bool = True
    takes_repeated_roles: bool = True
    takes_opening_reply: bool = True
    takes_speakers: bool = False


def to_turns(system_prompt: str, messages: Sequence[Message], capabilities: TemplateCapabilities) -> list[Turn]:
    system = [Message.of("system", system_prompt, id="")] if system_prompt.strip() else []
    turns: list[Turn] = []
    folding = False
    for message in [*system, *messages]:
        require_text(message)
        if _never_began(message):
            continue
        turn = _turn(message, capabilities)
        folded = turn.role == "system" and not (capabilities.takes_later_system if turns else capabilities.takes_system)
        if folded:
            turn.role = "user"
        if turn.role == "assistant" and not capabilities.takes_opening_reply and all(t.role == "system" for t in turns):
            turns.append(Turn("user", []))
        repeats = bool(turns) and turns[-1].role == turn.role and not turn.speaker
        if repeats and (folding or folded or not capabilities.takes_repeated_roles):
            turns[-1].content += turn.content
        else:
            turns.append(turn)
        folding = folded
    return turns


def require_text(message: Message) -> None:
    """A part that no prompt can hold yet is refused, never left out in silence."""
    for part in message.parts:
        if not isinstance(part, Text | Reasoning | Document):
            kind = str(part.__struct_config__.tag).replace("-", " ")
            raise AppError(f"A message in this chat has a part that a model cannot be given: {kind}.")


def _never_began(message: Message) -> bool:
    return message.reply is not None and not message.content and message.reply.stop.reason is not StopReason.EOG


def _turn(message: Message, capabilities: TemplateCapabilities) -> Turn:
    ids = message.reply.token_ids if message.reply else ()
    origin = _ORIGINS[message.role]
    content = Passage(valid_unicode(message.full_text), origin, message.id, ids)
    reasoning = Passage(valid_unicode(message.reasoning), origin, message.id, ids, is_reasoning=True)
    is_named = capabilities.takes_speakers and message.prompt_role == "assistant"
    speaker = message.speaker if is_named and message.speaker not in ("assistant", "model") else ""
    return Turn(message.prompt_role, [content], [reasoning] if reasoning.text else [], speaker)
