"""ChatGPT's data export."""

from typing import Any

from desktopchat.core.tree import WholeChat
from desktopchat.exchange.assembly import Node, assemble, role_of, seconds, stable_id, text_of


def recognises(record: dict[str, Any]) -> bool:
    return "mapping" in record or "current_node" in record or "conversation_id" in record


def read(record: dict[str, Any]) -> WholeChat:
    nodes = [_node(key, node) for key, node in (record.get("mapping") or {}).items()]
    source = record.get("conversation_id") or record.get("id") or record
    created, updated = seconds(record.get("create_time")), seconds(record.get("update_time"))
    return assemble(
        stable_id("chatgpt", source), nodes, record.get("current_node"), record.get("title"), created, updated
    )


def _node(key: str, source: dict[str, Any]) -> Node:
    message = source.get("message") or {}
    metadata, content = message.get("metadata") or {}, message.get("content") or {}
    node = Node(key, source.get("parent"), None, created=seconds(message.get("create_time")))
    kind = content.get("content_type")
    if kind == "thoughts":
        node.reasoning = text_of([thought.get("content") for thought in content.get("thoughts") or ()])
    elif (
        message
        and kind not in ("user_editable_context", "reasoning_recap")
        and not metadata.get("is_visually_hidden_from_conversation")
        and message.get("recipient") in (None, "all")
    ):
        node.role = role_of(message["author"]["role"])
        parts = content.get("parts") or [content.get("text")]
        node.content = text_of(parts) or ("[image]" if any(isinstance(part, dict) for part in parts) else "")
        node.model = text_of(metadata.get("model_slug"))
    return node
