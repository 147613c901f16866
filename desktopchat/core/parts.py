"""What a message is made of, and how it changes while a model writes it."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct


class Text(Struct, frozen=True, tag="text"):
    text: str


class Reasoning(Struct, frozen=True, tag="reasoning"):
    text: str


class Document(Struct, frozen=True, tag="document"):
    name: str
    text: str


class Image(Struct, frozen=True, tag="image"):
    name: str
    media_type: str
    data: bytes


class ToolCall(Struct, frozen=True, tag="tool-call"):
    id: str
    name: str
    # JSON, as it was written.
    arguments: str


class ToolResult(Struct, frozen=True, tag="tool-result"):
    call_id: str
    text: str
    is_error: bool = False


Part = Text | Reasoning | Document | Image | ToolCall | ToolResult


class PartStarted(Struct, frozen=True, tag=True):
    """Begins the part at `index`. Whatever stood there, or after it, is withdrawn."""

    index: int
    part: Part


class PartDelta(Struct, frozen=True, tag=True):
    """More of a part's text, or of a call's arguments."""

    index: int
    text: str


PartChange = PartStarted | PartDelta


def text_parts(content: str, reasoning: str = "") -> tuple[Reasoning | Text, ...]:
    return tuple(part for part in (Reasoning(reasoning), Text(content)) if part.text)


def changes_between(before: Sequence[Part], after: Sequence[Reasoning | Text]) -> Iterator[PartChange]:
    is_withdrawn = False
    for index, part in enumerate(after):
        old = before[index] if index < len(before) and not is_withdrawn else None
        if isinstance(old, Reasoning | Text) and type(old) is type(part) and part.text.startswith(old.text):
            if len(part.text) > len(old.text):
                yield PartDelta(index, part.text[len(old.text) :])
        else:
            is_withdrawn = True
            yield PartStarted(index, part)


def apply_changes(parts: Sequence[Part], changes: Iterable[PartChange]) -> tuple[Part, ...]:
    result = list(parts)
    for change in changes:
        if isinstance(change, PartStarted):
            result[change.index :] = [change.part]
        elif change.index >= len(result):
            result.append(Text(change.text))
        elif isinstance(part := result[change.index], ToolCall):
            result[change.index] = ToolCall(part.id, part.name, part.arguments + change.text)
        elif isinstance(part, Reasoning | Text):
            result[change.index] = type(part)(part.text + change.text)
    return tuple(result)
