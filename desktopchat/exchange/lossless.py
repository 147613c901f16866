"""Our own JSON: a list with one object for each chat, holding every branch, setting and token."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from desktopchat.core.tokens import Origin, Trace
from desktopchat.core.tree import MessageTree, WholeChat

_FORMAT = "desktopchat"
_VERSION = 1


def write(chats: Iterable[WholeChat]) -> Iterator[str]:
    yield "["
    for index, whole in enumerate(chats):
        record = {"format": _FORMAT, "version": _VERSION, **msgspec.to_builtins(whole)}
        yield ("," if index else "") + "\n" + msgspec.json.encode(record).decode()
    yield "\n]\n"


def recognises(record: dict[str, Any]) -> bool:
    return record.get("format") == _FORMAT


def read(record: dict[str, Any]) -> WholeChat:
    if record["version"] != _VERSION:
        raise ValueError("it was written by a newer DesktopChat")
    # Encoding first refuses text that is not valid Unicode.
    whole = msgspec.json.decode(msgspec.json.encode(record), type=WholeChat)
    tree = MessageTree(whole.messages)
    if (
        len(tree) != len(whole.messages)
        or not tree.is_whole()
        or not (whole.chat.leaf is None or whole.chat.leaf in tree)
    ):
        raise ValueError("its messages do not form a tree")
    if not all(message_id in tree and _is_consistent(trace) for message_id, trace in whole.traces.items()):
        raise ValueError("its tokens are inconsistent")
    if whole.chat.model.replace("\\", "/").startswith("//"):
        # Merely looking for a model on a network share would contact that host.
        return replace(whole, chat=replace(whole.chat, model=""))
    return whole


def _is_consistent(trace: Trace) -> bool:
    named = set(trace.ids).union(*(odds.likeliest_ids for odds in trace.odds if odds))
    return (
        len(trace.odds) <= len(trace.ids) == len(trace.origins)
        and set(trace.origins) <= set(Origin)
        and named <= trace.spellings.keys()
    )
