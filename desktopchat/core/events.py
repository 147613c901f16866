"""Requests go into the engine and immutable events come out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from desktopchat.core.chat import Chat, Message, Reply, Stop, Timings
from desktopchat.core.machine import Footprint, Machine
from desktopchat.core.settings import Hardware, ModelSettings, Sampling, Template
from desktopchat.core.tokens import Trace


@dataclass(frozen=True)
class Opening:
    """How a reply must begin: tokens of an earlier one, or the user's own words."""

    tokens: Trace = field(default_factory=Trace)
    text: str = ""


@dataclass(frozen=True)
class Request:
    """Everything that affects what the model is given and how it answers."""

    chat: Chat
    settings: ModelSettings
    messages: tuple[Message, ...] = ()
    opening: Opening = field(default_factory=Opening)

    @property
    def hardware(self) -> Hardware:
        return self.chat.hardware or self.settings.hardware


class Remedy(StrEnum):
    USE_TEMPLATE = "use-template"
    EDIT_TEMPLATE = "edit-template"
    RAW_COMPLETION = "raw-completion"
    OTHER_MODEL = "other-model"


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    repaired: bool = False
    remedy: Remedy | None = None
    template: str = ""

    @property
    def needs_attention(self) -> bool:
        """True of what was not repaired, and of a repair that is only a guess."""
        return not self.repaired or self.code in ("no-template", "template-error")


@dataclass(frozen=True)
class Checked:
    """What the model check found, for one model with one template."""

    usable: bool
    template: Template
    findings: tuple[Finding, ...]
    stop_ids: dict[int, str]
    stop_texts: tuple[str, ...]
    thinking_options: tuple[str, ...]
    markers: Mapping[str, int]
    vocabulary_size: int


@dataclass(frozen=True)
class Surveyed:
    """The machine as it is with no model loaded, and the needs of the model that is about to be."""

    machine: Machine
    path: str = ""
    footprint: Footprint | None = None


@dataclass(frozen=True)
class Loading:
    fraction: float


@dataclass(frozen=True)
class Loaded:
    path: str
    hardware: Hardware
    backend: str
    gpu_layers: int
    layers: int
    context_size: int
    sampling: Sampling
    # Why the model runs where it does, and whether that is less than was asked for.
    note: str
    fell_short: bool
    gpu_bytes: int
    ram_bytes: int
    seconds: float


@dataclass(frozen=True)
class Unloaded:
    pass


@dataclass(frozen=True)
class Previewed:
    """The prompt that a request would get."""

    # Empty where the last message does not fit.
    trace: Trace
    tokens: int
    context_size: int
    dropped_messages: int
    attachment_tokens: tuple[int, ...]


@dataclass(frozen=True)
class Started:
    """Begins a message. With a turn limit above one, a request can begin several."""

    reply: Reply
    # The prompt, then the opening.
    tokens: Trace


@dataclass(frozen=True)
class Reading:
    done: int
    total: int


@dataclass(frozen=True)
class Wrote:
    """New tokens, and the whole message so far."""

    tokens: Trace
    content: str
    reasoning: str
    speaker: str
    timings: Timings


@dataclass(frozen=True)
class Finished:
    stop: Stop


Event = Checked | Surveyed | Loading | Loaded | Unloaded | Previewed | Started | Reading | Wrote | Finished
Emit = Callable[[Event], None]
