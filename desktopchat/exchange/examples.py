"""Reads a training set one example at a time, with its text exactly as it stands."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from desktopchat.core.chat import MAX_MESSAGE_CHARACTERS
from desktopchat.core.errors import AppError
from desktopchat.core.files import valid_unicode
from desktopchat.core.scoring import Example
from desktopchat.exchange import training
from desktopchat.exchange.importing import chat_records, explaining_fields

_FORMATS = "OpenAI's messages, ShareGPT's conversations, Alpaca's pairs, a “text” field or “input_ids”"
_MOST_LEADING_FAILURES = 1000


class Listed(NamedTuple):
    # Such as "line 7".
    place: str
    # Or why there is none.
    example: Example | str


def read_examples(path: Path, progress: Callable[[float], None] = lambda _fraction: None) -> Iterator[Listed]:
    """Raises AppError, before it yields anything, for a file that is no training set."""
    failures: list[Listed] | None = []
    for record in chat_records(path, progress):
        place = record.place.removeprefix(path.name).lstrip(",/ ") or "its end"
        try:
            listed = Listed(place, record.problem or example_of(record.value))
        except ValueError as error:
            listed = Listed(place, str(error).rstrip("."))
        if failures is not None and isinstance(listed.example, str):
            failures.append(listed)
            if len(failures) > _MOST_LEADING_FAILURES:
                break
            continue
        yield from (*(failures or ()), listed)
        failures = None
    if failures is not None:
        reason = f" ({failures[0].place}: {failures[0].example})" if failures else ""
        raise AppError(f"{path.name} holds no training examples{reason}. They can be {_FORMATS}.")


def example_of(record: Any) -> Example:
    """Raises ValueError, with the reason."""
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    with explaining_fields():
        if "input_ids" in record:
            example = Example(ids=_numbers(record, "input_ids"), labels=_numbers(record, "labels"))
            if example.labels and len(example.labels) != len(example.ids):
                raise ValueError("its labels are not as many as its input_ids")
        elif training.recognises(record):
            example = training.verbatim(record)
        elif isinstance(text := record.get("text", record.get("Text")), str):
            example = Example(text=valid_unicode(text), gets_bos=True)
        else:
            raise ValueError("it is not an example in a known format")
    size = len(example.text) + len(example.ids) + sum(len(each.content + each.reasoning) for each in example.messages)
    if size > MAX_MESSAGE_CHARACTERS:
        raise ValueError(f"it has {size:,} characters, where the limit is {MAX_MESSAGE_CHARACTERS:,}")
    return example


def _numbers(record: dict[str, Any], key: str) -> tuple[int, ...]:
    values = record.get(key) or []
    # A batch of one.
    values = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not all(type(each) is int and abs(each) < 2**31 for each in values):
        raise ValueError(f"its {key} are not a list of token ids")
    return tuple(values)
