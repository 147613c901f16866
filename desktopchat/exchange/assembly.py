"""Builds a chat from another app's nodes, with ids that are the same on every import."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from desktopchat.core.chat import Chat, Message, Reply, Role, Stop, StopReason, is_title_from, title_from
from desktopchat.core.files import valid_unicode
from desktopchat.core.parts import text_parts
from desktopchat.core.settings import Options
from desktopchat.core.tree import MessageTree, WholeChat

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "bard", "bing"), "assistant"),
}
_TOOL_ROLES = {"tool", "function", "function_call", "function_response", "observation", "ipython"}
_LATEST_TIME = 32_000_000_000


@dataclass
class Node:
    id: str
    parent: str | None
    # None for a node that is no message: its children move up, and its reasoning goes to the next reply.
    role: Role | None
    content: str = ""
    reasoning: str = ""
    created: float | None = None
    model: str = ""


def role_of(name: object) -> Role | None:
    """None for a tool's turn, which this app has no place for."""
    key = str(name).strip().casefold()
    if key not in _ROLES and key not in _TOOL_ROLES:
        raise ValueError(f"the role “{key[:30]}” is unknown")
    return _ROLES.get(key)


def text_of(content: Any) -> str:
    """A string, or the text in a list of parts."""
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n\n".join(text_of(text) for text in texts if isinstance(text, str) and text)
    if content is not None and not isinstance(content, str):
        raise ValueError("a message's content is not text")
    return valid_unicode(content or "")


def seconds(value: object, per_second: int = 1) -> float | None:
    return value / per_second if isinstance(value, int | float) and 0 < value < _LATEST_TIME * per_second else None


def stable_id(*source: object) -> str:
    return hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()[:32]


def linear(messages: Sequence[tuple[Role | None, str, str]]) -> WholeChat:
    """A chat with one branch and no id of its own, from each message's role, content and reasoning."""
    nodes = [Node(str(n), str(n - 1) if n else None, *message) for n, message in enumerate(messages)]
    return assemble(stable_id(messages), nodes)


def assemble(
    chat_id: str,
    nodes: Sequence[Node],
    current: object = None,
    title: object = "",
    created: float | None = None,
    updated: float | None = None,
    system_prompt: str = "",
    pinned: bool = False,
) -> WholeChat:
    created = created or updated or time.time()
    known = {node.id for node in nodes}
    children: dict[str | None, list[Node]] = {}
    for node in sorted(nodes, key=lambda node: node.created or 0):
        children.setdefault(node.parent if node.parent in known else None, []).append(node)
    messages: list[Message] = []
    # Each node's message, or the nearest one above it.
    nearest: dict[str | None, str | None] = {None: None}
    waiting = [(node, "") for node in reversed(children.get(None, []))]
    only_path = len(waiting) == 1
    while waiting:
        node, reasoning = waiting.pop()
        if node.id in nearest:
            raise ValueError("two messages have the same id")
        parent = nearest[node.id] = nearest[node.parent if node.parent in known else None]
        reasoning = "\n\n".join(filter(None, (reasoning, node.reasoning)))
        if node.role == "system" and only_path and not messages and not system_prompt:
            system_prompt = node.content
        elif node.role and (node.content or node.reasoning):
            is_reply = node.role == "assistant"
            reply = Reply(model=node.model, stop=Stop(StopReason.EOG)) if is_reply and node.model else None
            message_id = nearest[node.id] = stable_id(chat_id, node.id)
            reasoning = reasoning if is_reply else ""
            parts = text_parts(node.content, reasoning)
            messages.append(Message(node.role, parts, parent, message_id, node.created or created, reply=reply))
            reasoning = ""
        below = children.get(node.id, [])
        only_path = only_path and len(below) == 1
        waiting += [(child, reasoning) for child in reversed(below)]
    if len(nearest) <= len(nodes):
        raise ValueError("its messages form a loop")
    if not (tree := MessageTree(messages)):
        raise ValueError("it has no messages")
    leaf = nearest.get(str(current)) or tree.newest_leaf(None)
    first = next((message for message in tree if message.role == "user"), next(iter(tree)))
    name = " ".join(valid_unicode(title).split())[:200] if isinstance(title, str) else ""
    updated = updated or max(message.created for message in tree)
    title = name or title_from(first)
    is_named = not is_title_from(title, first)
    options = Options(system_prompt=system_prompt)
    return WholeChat(Chat(chat_id, title, is_named, created, updated, pinned, leaf=leaf, options=options), messages)
