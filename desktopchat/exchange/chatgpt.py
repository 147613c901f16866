"""ChatGPT's data export."""

import json
from dataclasses import replace
from typing import Any

from desktopchat.core.parts import Document
from desktopchat.exchange.assembly import ForeignChat, Node, assemble, stable_id
from desktopchat.exchange.chatgpt_marks import plain_reply, without_marks
from desktopchat.exchange.fields import file_named, files_of, paragraphs, role_of, seconds, text_of, written_document

# The tool in whose name the o1 models reasoned.
_REASONER = "a8km123"


def recognises(record: dict[str, Any]) -> bool:
    return "mapping" in record or "current_node" in record


def read(record: dict[str, Any]) -> ForeignChat:
    mapping = record.get("mapping") or {}
    file_texts: dict[str, str] = {}
    # What the tool answered to each change of a canvas, by the node that asked for it.
    canvases: dict[str, dict[str, Any]] = {}
    for source in mapping.values():
        message = source.get("message") or {}
        if (content := message.get("content") or {}).get("content_type") == "tether_quote":
            file_id = str(content.get("url"))
            file_texts[file_id] = max(file_texts.get(file_id, ""), text_of(content.get("text")), key=len)
        if canvas := (message.get("metadata") or {}).get("canvas"):
            canvases[source.get("parent")] = canvas
    chat = assemble(
        stable_id("chatgpt", record.get("conversation_id") or record.get("id") or record),
        [_node(key, source, file_texts, canvases.get(key, {})) for key, source in mapping.items()],
        record.get("current_node"),
        record.get("title"),
        seconds(record.get("create_time")),
        seconds(record.get("update_time")),
        pinned=bool(record.get("pinned_time") or record.get("is_starred")),
    )
    return replace(chat, only_grows=True)


def _node(key: str, source: dict[str, Any], file_texts: dict[str, str], canvas: dict[str, Any]) -> Node:
    message = source.get("message") or {}
    metadata, content = message.get("metadata") or {}, message.get("content") or {}
    node = Node(key, source.get("parent"), None, created=seconds(message.get("create_time")))
    node.model = text_of(metadata.get("model_slug"))
    kind, recipient = content.get("content_type"), message.get("recipient") or "all"
    parts = content.get("parts") or [content.get("text")]
    if kind == "thoughts":
        node.reasoning = without_marks(text_of([thought.get("content") for thought in content.get("thoughts") or ()]))
    elif not message or kind in ("user_editable_context", "reasoning_recap"):
        pass
    elif recipient in ("canmore.create_textdoc", "canmore.update_textdoc"):
        node.role, node.content = "assistant", plain_reply(_canvas(text_of(parts), canvas), ())
    elif metadata.get("is_visually_hidden_from_conversation") or recipient != "all":
        pass
    elif role := role_of(message["author"]["role"]):
        text, references = text_of(parts), metadata.get("content_references") or ()
        node.role, node.files = role, _files(parts, metadata, file_texts)
        node.content = plain_reply(text, references) if role == "assistant" else without_marks(text)
        node.verbatim = text or "[image]"
    elif message["author"].get("name") == _REASONER:
        node.reasoning = without_marks(text_of(parts))
    elif drawn := files_of([part for part in parts if _is_drawn(part)]):
        node.role, node.files = "assistant", drawn
    return node


def _is_drawn(part: object) -> bool:
    metadata = isinstance(part, dict) and part.get("metadata")
    return bool(metadata and (metadata.get("dalle") or metadata.get("generation")))


def _files(parts: list[Any], metadata: dict[str, Any], file_texts: dict[str, str]) -> list[Document]:
    attached = metadata.get("attachments") or ()
    ids = {each.get("id") for each in attached}
    # A picture is both a part and, where it has a name, an attachment. What was spoken comes with its transcript.
    pictures = [
        part
        for part in parts
        if isinstance(part, dict)
        and part.get("content_type") == "image_asset_pointer"
        and str(part.get("asset_pointer")).rpartition("/")[2] not in ids
    ]
    return [file_named(each.get("name"), file_texts.get(each.get("id"))) for each in attached] + files_of(pictures)


def _canvas(call: str, canvas: dict[str, Any]) -> str:
    try:
        return _written(json.loads(call, strict=False), canvas)
    except (ValueError, TypeError, AttributeError):
        # The model wrote the call, and may have got it wrong or been stopped.
        return call


def _written(arguments: dict[str, Any], canvas: dict[str, Any]) -> str:
    kind = str(arguments.get("type") or canvas.get("textdoc_type"))
    language = kind.partition("/")[2] if kind.startswith("code") else None
    if "updates" not in arguments:
        return written_document(text_of(arguments.get("name")), text_of(arguments.get("content")), language)
    changes = (written_document("", text_of(each.get("replacement")), language) for each in arguments["updates"])
    return written_document("Changed in the canvas", paragraphs(*changes), None)
