"""Builds a chat from another app's nodes, with ids that are the same on every import."""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from desktopchat.core.chat import Chat, Message, Reply, Role, Stop, StopReason, is_title_from, title_from
from desktopchat.core.files import valid_unicode
from desktopchat.core.parts import ToolCall, ToolResult, text_parts
from desktopchat.core.settings import Options
from desktopchat.core.tree import MessageTree, WholeChat
from desktopchat.documents.pictures import Picture
from desktopchat.exchange.fields import File, paragraphs, split_reasoning
from desktopchat.exchange.tool_turns import calls_among, results_among, with_ids, with_results

_CONTROLS = re.compile(r"\x1b\[[\d;]*m|(?!\s)[\x00-\x1f\x7f-\x9f]")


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
    files: list[File] = field(default_factory=list)
    # The content before it was cleaned, if it was.
    verbatim: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    # Of its own calls, or else of those of the message above it.
    results: list[ToolResult] = field(default_factory=list)
    # In training data, a reply that is there to be read and not to be learnt.
    is_masked: bool = False

    def add_exchange(self, blocks: object) -> None:
        """For an app that keeps calls and their results among a reply's own blocks."""
        if self.role == "assistant" and (calls := calls_among(blocks)) and (results := results_among(blocks)):
            self.calls, self.results = calls, results

    @property
    def substance(self) -> tuple[object, ...]:
        said = self.role, self.verbatim or self.content or self.reasoning, [file.name for file in self.files]
        if self.calls and self.results:
            return said
        return *said, *((call.name, call.arguments) for call in self.calls), *(result.text for result in self.results)


@dataclass(frozen=True)
class ForeignChat(WholeChat):
    """Another app's chat, with what it takes to tell which parts of it are here already."""

    # Each message's content before it was cleaned, which is how version 0.1 stored it.
    verbatim: dict[str, str] = field(default_factory=dict)
    # What an import of another form of the file, or by version 0.1, called this chat.
    other_ids: tuple[str, ...] = ()
    # For a chat whose file gives it no id: the ids that its nodes may have had, to know it by among those of its date.
    node_ids: tuple[str, ...] = ()
    # A message keeps its text and its place for as long as it keeps its id.
    only_grows: bool = False


def stable_id(*source: object) -> str:
    return hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()[:32]


def chain(turns: Iterable[tuple[Sequence[Node], object]]) -> tuple[list[Node], str | None]:
    """Links a list of turns, each with its versions and the index of the chosen one. Returns the last node's id too.

    No id rests on a position, since turns can be deleted. A node without one is known by what it follows.
    """
    nodes: dict[str, Node] = {}
    last = None
    for versions, chosen in turns:
        for node in versions:
            node.id, node.parent = stable_id(node.id or last, node.substance), last
            while node.id in nodes:
                node.id = stable_id(node.id, len(nodes))
            nodes[node.id] = node
        if versions:
            last = versions[chosen if isinstance(chosen, int) and 0 <= chosen < len(versions) else -1].id
    return list(nodes.values()), last


def mark_edits(nodes: Sequence[Node], current: object) -> str | None:
    """For an app that edits in place: makes each text a version of its own. Returns the new id of `current`."""
    ids: dict[str | None, str] = {node.id: stable_id(node.id, node.substance) for node in nodes}
    for node in nodes:
        node.id, node.parent = ids[node.id], ids.get(node.parent)
    return ids.get(str(current))


def assemble(
    chat_id: str,
    nodes: Sequence[Node],
    current: object = None,
    title: object = "",
    created: float | None = None,
    updated: float | None = None,
    system_prompt: str = "",
    pinned: bool = False,
) -> ForeignChat:
    created = created or min((node.created for node in nodes if node.created), default=None) or updated or time.time()
    known = {node.id for node in nodes}
    children: dict[str | None, list[Node]] = {}
    for node in sorted(nodes, key=lambda node: node.created or 0):
        children.setdefault(node.parent if node.parent in known else None, []).append(node)
    messages: dict[str | None, Message] = {}
    verbatim: dict[str, str] = {}
    # Each node's message, or the nearest one above it.
    nearest: dict[str | None, str | None] = {None: None}
    waiting = [(node, "") for node in reversed(children.get(None, []))]
    only_path = len(waiting) == 1
    while waiting:
        node, reasoning = waiting.pop()
        if node.id in nearest:
            raise ValueError("two messages have the same id")
        parent = nearest[node.id] = nearest[node.parent if node.parent in known else None]
        reasoning = paragraphs(reasoning, node.reasoning)
        if node.calls and node.results:
            # The app kept a whole exchange in one reply, whose text came after its calls.
            calling = message_of(
                Node("", None, None, calls=node.calls),
                "assistant",
                "",
                stable_id(chat_id, node.id, "calls"),
                parent,
                node.created or created,
            )
            parent = nearest[node.id] = calling.id
            messages[parent], verbatim[calling.id] = with_results(calling, node.results), ""
            node = replace(node, calls=[])
        elif node.results and parent:
            messages[parent] = with_results(messages[parent], node.results)
        if node.role == "system" and only_path and not messages and not system_prompt:
            system_prompt = node.content
        elif node.role and (node.content or node.reasoning or node.files or node.calls):
            message_id = nearest[node.id] = stable_id(chat_id, node.id)
            messages[message_id] = message_of(node, node.role, reasoning, message_id, parent, created)
            verbatim[message_id] = node.content if node.verbatim is None else node.verbatim
            reasoning = ""
        below = children.get(node.id, [])
        only_path = only_path and len(below) == 1
        waiting += [(child, reasoning) for child in reversed(below)]
    if len(nearest) <= len(nodes):
        raise ValueError("its messages form a loop")
    if not (tree := MessageTree(messages.values())):
        raise ValueError("it has no messages")
    # An app may have saved its place before the last turns.
    leaf = tree.newest_leaf(nearest.get(str(current)))
    first = next((message for message in tree if message.role == "user"), next(iter(tree)))
    name = " ".join(_CONTROLS.sub("", valid_unicode(title)).split())[:200] if isinstance(title, str) else ""
    updated = updated or max(message.created for message in tree)
    title = name or title_from(first)
    is_named = not is_title_from(title, first)
    options = Options(system_prompt=system_prompt)
    chat = Chat(chat_id, title, is_named, created, updated, pinned, leaf=leaf, options=options)
    pictures = {file.image.digest: file.data for node in nodes for file in node.files if isinstance(file, Picture)}
    return ForeignChat(chat, list(messages.values()), pictures=pictures, verbatim=verbatim)


def message_of(node: Node, role: Role, reasoning: str, message_id: str, parent: str | None, created: float) -> Message:
    files = [file.image if isinstance(file, Picture) else file for file in node.files]
    if role != "assistant":
        return Message(role, (*files, *text_parts(node.content)), parent, message_id, node.created or created)
    inline, answer = split_reasoning(node.content)
    parts = (
        *files,
        *text_parts(answer, paragraphs(reasoning, "" if inline in reasoning else inline)),
        *with_ids(node.calls, message_id),
    )
    reply = Reply(model=node.model, stop=Stop(StopReason.EOG)) if node.model else None
    return Message(role, parts, parent, message_id, node.created or created, reply=reply)
