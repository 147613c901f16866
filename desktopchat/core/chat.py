"""Chats and their messages: the truth from which prompts and views are derived."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from desktopchat.core.errors import AppError
from desktopchat.core.settings import Hardware, Sampling, Template

Role = Literal["system", "user", "assistant"]
MAX_MESSAGE_CHARACTERS = 4_000_000
_TITLE_LENGTH = 60


def new_id() -> str:
    return uuid.uuid4().hex


class StopReason(StrEnum):
    EOG = "eog"
    STOP_TEXT = "stop_text"
    LENGTH = "length"
    CONTEXT = "context"
    CANCELLED = "cancelled"
    ERROR = "error"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Stop:
    reason: StopReason
    token: int | None = None
    # The token's spelling, the stop text or the error.
    text: str = ""


@dataclass(frozen=True)
class Timings:
    first_token: float = 0.0
    generate: float = 0.0
    reasoning: float = 0.0
    tokens_per_second: float = 0.0


@dataclass(frozen=True)
class Reply:
    """How a message was generated."""

    model: str = ""
    template: str = ""
    sampling: Sampling = field(default_factory=Sampling)
    token_ids: tuple[int, ...] = ()
    # A reply is stored as interrupted until it ends, so a killed process has nothing left to do.
    stop: Stop = Stop(StopReason.INTERRUPTED)
    # Tokens that the reply was made to begin with count both here and among its ids.
    prompt_tokens: int = 0
    opening_tokens: int = 0
    # The context held `cached_tokens`, of which `matched_tokens` began the prompt and `reused_tokens` could be kept.
    cached_tokens: int = 0
    matched_tokens: int = 0
    reused_tokens: int = 0
    dropped_messages: int = 0
    context_size: int = 0
    timings: Timings = Timings()


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str


@dataclass(frozen=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    parent: str | None = None
    id: str = field(default_factory=new_id)
    created: float = field(default_factory=time.time)
    # The name in the turn's header, where one generation wrote several turns.
    speaker: str = ""
    attachments: tuple[Attachment, ...] = ()
    reply: Reply | None = None

    @property
    def full_text(self) -> str:
        """The content after its attachments, as the model reads it."""
        files = [f'File: {file.name}\n"""\n{file.text}\n"""' for file in self.attachments]
        return "\n\n".join([*files, self.content] if self.content else files)

    def check_size(self) -> None:
        if (size := len(self.full_text)) > MAX_MESSAGE_CHARACTERS:
            raise AppError(f"This message has {size:,} characters; the limit is {MAX_MESSAGE_CHARACTERS:,}.")


@dataclass(frozen=True)
class Chat:
    id: str = field(default_factory=new_id)
    title: str = ""
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    pinned: bool = False
    folder: str = ""
    # The last message of the branch on show.
    leaf: str | None = None
    draft: str = ""
    draft_attachments: tuple[Attachment, ...] = ()
    model: str = ""
    system_prompt: str = ""
    sampling: Sampling = field(default_factory=Sampling)
    thinking: str = ""
    stop_texts: tuple[str, ...] = ()
    grammar: str = ""
    raw: bool = False
    turn_limit: int = 1
    # Given on the command line, for this chat alone; they win over the model's settings.
    template: Template | None = None
    hardware: Hardware | None = None


def last_generated(messages: Sequence[Message]) -> Reply:
    """The newest reply that reached a model's context, or an empty one."""
    replies = (message.reply for message in reversed(messages) if message.reply and message.reply.context_size)
    return next(replies, Reply())


def title_from(message: Message) -> str:
    text = message.content.strip() or " ".join(file.name for file in message.attachments)
    line = " ".join(text[:1000].partition("\n")[0].split())
    return line if len(line) <= _TITLE_LENGTH else line[: _TITLE_LENGTH - 1].rstrip() + "…"
