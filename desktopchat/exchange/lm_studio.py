"""LM Studio's conversation files."""

from dataclasses import replace
from typing import Any

from desktopchat.core.tree import WholeChat
from desktopchat.exchange.assembly import Node, assemble, role_of, seconds, stable_id, text_of


def recognises(record: dict[str, Any]) -> bool:
    messages = record.get("messages")
    return isinstance(messages, list) and any(isinstance(entry, dict) and "versions" in entry for entry in messages)


def read(record: dict[str, Any]) -> WholeChat:
    nodes: list[Node] = []
    selected = None
    for position, message in enumerate(record["messages"]):
        versions = [_node(f"{position}.{n}", selected, version) for n, version in enumerate(message["versions"])]
        nodes += versions
        selected = versions[message.get("currentlySelected") or 0].id if versions else selected
    fields = {
        field["key"]: field.get("value") for field in (record.get("perChatPredictionConfig") or {}).get("fields", ())
    }
    whole = assemble(
        # The file has no id, and two chats can share a millisecond.
        stable_id("lm-studio", record.get("createdAt"), [node.content for node in nodes[:1]], record.get("name")),
        nodes,
        selected,
        record.get("name"),
        seconds(record.get("createdAt"), 1000),
        system_prompt=text_of(fields.get("llm.prediction.systemPrompt", record.get("systemPrompt"))),
        pinned=record.get("pinned") is True,
    )
    if isinstance(temperature := fields.get("llm.prediction.temperature"), int | float):
        sampling = replace(whole.chat.options.sampling, temperature=float(temperature))
        return replace(whole, chat=whole.chat.with_options(sampling=sampling))
    return whole


def _node(node_id: str, parent: str | None, version: dict[str, Any]) -> Node:
    steps = [step for step in version.get("steps") or () if step.get("type") == "contentBlock"]
    thinking = [step for step in steps if (step.get("style") or {}).get("type") == "thinking"]
    answers = [text_of(step.get("content")) for step in steps if step not in thinking]
    return Node(
        node_id,
        parent,
        role_of(version["role"]),
        content=text_of(version.get("content")) or text_of(answers),
        reasoning=text_of([text_of(step.get("content")) for step in thinking]),
        model=next(filter(None, (text_of((step.get("genInfo") or {}).get("identifier")) for step in steps)), ""),
    )
