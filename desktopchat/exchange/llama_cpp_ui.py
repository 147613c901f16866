"""Exports of llama.cpp's web UI: a session line and then a line for each message, or the older single object."""

from collections.abc import Iterable, Iterator
from typing import Any

from desktopchat.core.tree import WholeChat
from desktopchat.exchange.assembly import Node, assemble, role_of, seconds, stable_id, text_of
from desktopchat.exchange.records import Record


def gather_sessions(records: Iterable[Record]) -> Iterator[Record]:
    """Joins each session's lines into one record of the older shape. Other records pass through."""
    session: Record | None = None
    for record in records:
        kind = record.value.get("type") if isinstance(record.value, dict) else None
        if session and kind == "message":
            session.value["messages"].append(record.value.get("message"))
            continue
        if session and not record.problem:
            yield session
            session = None
        if kind == "session":
            session = Record(record.place, {"conv": record.value, "messages": []})
        else:
            yield record
    if session:
        yield session


def recognises(record: dict[str, Any]) -> bool:
    return "conv" in record


def read(record: dict[str, Any]) -> WholeChat:
    session, nodes = record["conv"], list(map(_node, record["messages"]))
    return assemble(
        stable_id("llama.cpp", session.get("id") or record),
        nodes,
        session.get("currNode"),
        session.get("name"),
        min((node.created for node in nodes if node.created), default=None),
        seconds(session.get("lastModified"), 1000),
        pinned=session.get("pinned") is True,
    )


def _node(message: dict[str, Any]) -> Node:
    files = [extra.get("content") for extra in message.get("extra") or ()]
    return Node(
        str(message["id"]),
        None if message.get("parent") is None else str(message["parent"]),
        None if message.get("type") in ("root", "compaction") else role_of(message["role"]),
        text_of([*files, text_of(message.get("content"))]),
        text_of(message.get("reasoningContent") or message.get("thinking")),
        seconds(message.get("timestamp"), 1000),
        text_of(message.get("model")),
    )
