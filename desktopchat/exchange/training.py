"""Training data: written as OpenAI's messages or ShareGPT's conversations, and read in the usual spellings."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from desktopchat.core.chat import Message, Role
from desktopchat.core.parts import ToolCall, text_parts
from desktopchat.core.scoring import Example
from desktopchat.core.tree import WholeChat
from desktopchat.documents.pictures import data_address, for_display
from desktopchat.exchange.assembly import ForeignChat, Node, assemble, chain, stable_id
from desktopchat.exchange.documents import EXPORTED_SIDE, pictures_of
from desktopchat.exchange.fields import file_named, files_of, first_of, paragraphs, reasoning_of, role_of, text_of
from desktopchat.exchange.records import Record
from desktopchat.exchange.tool_turns import (
    ALL_CALLS,
    calls_among,
    calls_in,
    result_in,
    results_among,
    tools_in,
    with_ids,
    with_results,
)

_SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt"}
_LISTS = ("messages", "conversations", "conversation")
_SPEAKERS = ("role", "from", "speaker", "author", "sender")
_TEXTS = ("content", "value", "text", "message", "parts")
_SYSTEMS = ("system", "system_prompt", "system_message")
_QUESTIONS = ("instruction", "prompt", "question", "query", "problem", "human", "user", "input")
_ANSWERS = ("output", "response", "completion", "answer", "solution", "assistant", "gpt", "bot")
# The better one first.
_ALTERNATIVES = (
    "chosen",
    "chosen_messages",
    "preferred_output",
    "rejected",
    "rejected_messages",
    "non_preferred_output",
)
_MEDIA = ("image", "images", "audios", "videos")
# How OpenAI, ms-swift and Axolotl say whether a turn is learnt.
_WEIGHTS = ("weight", "loss", "train", "training")
_TRANSCRIPT = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def _turns(whole: WholeChat) -> list[Message]:
    options = whole.chat.options
    system = [Message.of("system", options.system_prompt)] if options.system_prompt.strip() and not options.raw else []
    return system + [
        message for message in whole.branch() if message.full_text or message.pictures or message.made_calls
    ]


def _content(message: Message, whole: WholeChat) -> str | list[dict[str, object]]:
    """A picture goes in as OpenAI's API takes it, or by its name where the export lacks its bytes."""
    pictures = pictures_of(message, whole) if message.role == "user" else []
    names = [image.as_text for image in message.pictures if all(image != each.image for each in pictures)]
    text = paragraphs(*names, message.full_text)
    parts: list[dict[str, object]] = [
        {"type": "image_url", "image_url": {"url": data_address(*for_display(each, EXPORTED_SIDE))}}
        for each in pictures
    ]
    return parts + [{"type": "text", "text": text}] * bool(text) if parts else text


def json_line(value: object) -> str:
    # Some readers of JSON Lines also break lines at these.
    text = json.dumps(value, ensure_ascii=False)
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085") + "\n"


def _openai_turns(message: Message, whole: WholeChat) -> Iterator[dict[str, object]]:
    turn: dict[str, object] = {"role": message.prompt_role, "content": _content(message, whole)}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.made_calls
    ]
    yield turn | {"tool_calls": calls} if calls else turn
    for call, text in _results(message, whole):
        yield {"role": "tool", "tool_call_id": call.id, "content": text}


def _sharegpt_turns(message: Message, whole: WholeChat) -> Iterator[dict[str, object]]:
    """Calls are as LLaMA-Factory has them: several are one turn, which holds a list."""
    if (content := _content(message, whole)) or not message.made_calls:
        yield {"from": _SHAREGPT_ROLES[message.prompt_role], "value": content}
    if calls := [{"name": call.name, "arguments": call.values} for call in message.made_calls]:
        yield {"from": "function_call", "value": json.dumps(calls if calls[1:] else calls[0], ensure_ascii=False)}
    if texts := [text for _, text in _results(message, whole)]:
        yield {"from": "observation", "value": json.dumps(texts, ensure_ascii=False) if texts[1:] else texts[0]}


def _results(message: Message, whole: WholeChat) -> list[tuple[ToolCall, str]]:
    """A chat may end with calls. Elsewhere each has what the model was told."""
    is_open = message.id == whole.chat.leaf and not message.results
    return [] if is_open else [(call, message.result_text(call)) for call in message.made_calls]


def write_openai(chats: Iterable[WholeChat]) -> Iterator[str]:
    for whole in chats:
        record = {"messages": [turn for message in _turns(whole) for turn in _openai_turns(message, whole)]}
        tools = [tool.as_openai() for tool in whole.chat.options.tools]
        yield json_line(record | {"tools": tools} if tools else record)


def write_sharegpt(chats: Iterable[WholeChat]) -> Iterator[str]:
    for whole in chats:
        record = {"conversations": [turn for message in _turns(whole) for turn in _sharegpt_turns(message, whole)]}
        tools = [tool.as_openai()["function"] for tool in whole.chat.options.tools]
        yield json_line(record | {"tools": json.dumps(tools, ensure_ascii=False)} if tools else record)


def begins(line: dict[str, Any]) -> bool:
    """A file may be a bare list of messages."""
    return _is_turn(line)


def continues(first: dict[str, Any], line: dict[str, Any]) -> bool:
    return _is_turn(line) and first.get("conversation_id") == line.get("conversation_id")


def joined(_first: Record, lines: list[dict[str, Any]]) -> dict[str, Any]:
    return {"messages": lines, "conversation_id": lines[0].get("conversation_id")}


def recognises(record: dict[str, Any]) -> bool:
    record = _lower_keys(record)
    return _list_key(record) is not None or _is_pair(record) or any(key in record for key in _ALTERNATIVES)


def read(source: dict[str, Any]) -> ForeignChat:
    record = _lower_keys(source)
    endings = _endings(record, opening := _opening(record))
    media = [
        each for key in _MEDIA if (value := record.get(key)) for each in (value if isinstance(value, list) else [value])
    ]
    if question := next((node for node in opening if node.role == "user"), None):
        question.files += map(file_named, media)
    branches = [chain(([replace(node)], 0) for node in opening + ending) for ending in endings or [[]]]
    nodes = list({node.id: node for branch, _ in branches for node in branch}.values())
    chat_id = stable_id(first_of(record, "conversation_id", "id"), [(node.id, node.reasoning) for node in nodes])
    whole = assemble(chat_id, nodes, branches[0][1], record.get("title"))
    chat = whole.chat.with_options(tools=tools_in(first_of(record, "tools", "functions")))
    return replace(whole, chat=chat, other_ids=former_ids(source))


def verbatim(source: dict[str, Any]) -> Example:
    """With the better of several answers. Unlike an import, it keeps the text as it is."""
    record, messages, masked = _lower_keys(source), list[Message](), set[str]()
    endings = _endings(record, opening := _opening(record))
    nodes = opening + (endings[0] if endings else [])
    if any(node.files for node in nodes) or first_of(record, *_MEDIA):
        raise ValueError("it has pictures or other files, which are not read from a data set")
    for node in nodes:
        _add_node(messages, node)
        if node.is_masked and node.role == "assistant":
            masked.add(messages[-1].id)
    return Example(tuple(messages), tools_in(first_of(record, "tools", "functions")), frozenset(masked))


def former_ids(record: dict[str, Any]) -> tuple[str, ...]:
    """What version 0.1 called the chat, which it took for training data if it had a list of messages."""

    def text(content: Any) -> str:
        if isinstance(content, list):
            texts = (part.get("text") if isinstance(part, dict) else part for part in content)
            content = [each for each in texts if isinstance(each, str)]
        return text_of(content)

    if record.get("conversation_id"):
        return ()
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        if "messages" in record:
            turns = [
                (role_of(each["role"]), text(each.get("content")), _reasoning(each)) for each in record["messages"]
            ]
        else:
            turns = [(role_of(each["from"]), text(each["value"]), "") for each in record["conversations"]]
        system = text(record.get("system"))
        return (stable_id([("system", system, ""), *turns] if system else turns),)
    return ()


def add_message(messages: list[Message], turn: dict[str, Any]) -> None:
    """Appends one turn, or gives the last message its results. Unlike an import, it keeps the text as it is."""
    _add_node(messages, _turn(turn))


def _add_node(messages: list[Message], node: Node) -> None:
    if node.results:
        if not (messages and messages[-1].calls):
            raise ValueError("a tool's result must follow a call")
        messages[-1] = with_results(messages[-1], node.results)
    if node.role and not (node.results and not node.content):
        parts = *text_parts(node.content, node.reasoning), *with_ids(node.calls, str(len(messages)))
        messages.append(Message(node.role, parts))


def _lower_keys(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().casefold(): value for key, value in record.items()}


def _is_turn(entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
    entry = _lower_keys(entry)
    with suppress(ValueError):
        role_of(first_of(entry, *_SPEAKERS))
        return not entry.keys().isdisjoint((*_TEXTS, "tool_calls", "function_call")) and entry.keys().isdisjoint(_LISTS)
    return False


def _is_pair(entry: object) -> bool:
    keys = _lower_keys(entry).keys() if isinstance(entry, dict) else set[str]()
    return not (keys.isdisjoint(_QUESTIONS) or keys.isdisjoint(_ANSWERS))


def _list_key(record: dict[str, Any]) -> str | None:
    """Where the turns are: under a usual name, or else in whatever looks like them."""
    named = (key for key in _LISTS if record.get(key))
    shaped = (
        key
        for key, value in record.items()
        if isinstance(value, list) and value and _is_turn(value[0]) and key not in (*_ANSWERS, *_ALTERNATIVES)
    )
    empty = (key for key in _LISTS if key in record and not _is_pair(record))
    return next(named, None) or next(shaped, None) or next(empty, None)


def _opening(record: dict[str, Any]) -> list[Node]:
    if isinstance(inner := record.get("input"), dict):
        return _opening(inner)
    nodes = _said("system", first_of(record, *_SYSTEMS))
    key = _list_key(record)
    if key in (None, "history") and (question := next((key for key in _QUESTIONS if record.get(key)), None)):
        details = [record[key] for key in ("input", "context") if key != question and isinstance(record.get(key), str)]
        text = paragraphs(*map(text_of, [record[question], *details]))
        return nodes + _listed(record.get("history") or []) + (_transcript(text) or _said("user", text))
    return nodes + (_listed(record[key]) if key else [])


def _endings(record: dict[str, Any], opening: list[Node]) -> list[list[Node]]:
    endings = [_ending(record[key], opening) for key in _ALTERNATIVES if record.get(key)]
    if not endings and _list_key(record) in (None, "history", *_QUESTIONS):
        # A list of several is the better answer and the worse.
        answer = first_of(record, *_ANSWERS)
        is_ranked = isinstance(answer, list) and all(isinstance(each, str) for each in answer)
        endings = [_ending(each, opening) for each in (answer if is_ranked else [answer])]
    return endings


def _ending(answer: Any, opening: list[Node]) -> list[Node]:
    if isinstance(answer, list | dict):
        nodes = _listed(answer if isinstance(answer, list) else [answer])
    else:
        nodes = (not opening and _transcript(text_of(answer))) or _said("assistant", answer)
    if len(nodes) > 1 and nodes[0].role != "assistant":
        # It is the whole chat, so the question is in it already.
        opening[:] = [node for node in opening[:1] if node.role == "system" != nodes[0].role]
    return nodes


def _listed(entries: Any) -> list[Node]:
    # A table's column may hold its list as JSON.
    entries = json.loads(entries) if isinstance(entries, str) and entries.startswith("[") else entries
    if not isinstance(entries, list):
        raise TypeError
    nodes: list[Node] = []
    for number, entry in enumerate(entries):
        if isinstance(entry, list) and len(entry) == 2:
            nodes += _said("user", entry[0]) + _said("assistant", entry[1])
        elif isinstance(entry, str):
            nodes += _said("assistant" if number % 2 else "user", entry)
        elif _is_pair(entry) and not _is_turn(entry):
            pair = _lower_keys(entry)
            nodes += _opening(pair) + _said("assistant", first_of(pair, *_ANSWERS))
        else:
            nodes.append(_turn(entry))
    return nodes


def _transcript(text: str) -> list[Node]:
    before, *pieces = _TRANSCRIPT.split(text)
    if before or "Assistant" not in pieces:
        return []
    return [Node("", None, role_of(name), said) for name, said in zip(pieces[::2], pieces[1::2], strict=True)]


def _said(role: Role, content: Any) -> list[Node]:
    text = str(content) if isinstance(content, int | float) else text_of(content)
    return [Node("", None, role, text)] if text else []


def _turn(turn: dict[str, Any]) -> Node:
    turn = _lower_keys(turn)
    role = role_of(speaker := first_of(turn, *_SPEAKERS) or turn["role"])
    if turn.keys().isdisjoint((*_TEXTS, "tool_calls", "function_call")):
        raise KeyError("content")
    content = next((turn[key] for key in _TEXTS if turn.get(key) is not None), None)
    is_masked = any(turn.get(key) == 0 for key in _WEIGHTS)
    if role is None and speaker.strip().casefold().endswith("call"):
        return Node("", None, "assistant", calls=calls_in(content), is_masked=is_masked)
    if role is None:
        return Node("", None, None, results=[result_in({"id": ALL_CALLS} if "from" in turn else turn, content)])
    calls = (
        calls_in(first_of(turn, "tool_calls", "function_call")) + calls_among(content) if role == "assistant" else []
    )
    reasoning = _reasoning(turn) or reasoning_of(content)
    return Node(
        "",
        None,
        role,
        text_of(content),
        reasoning,
        files=files_of(content),
        calls=calls,
        results=results_among(content),
        is_masked=is_masked,
    )


def _reasoning(turn: dict[str, Any]) -> str:
    return text_of(first_of(turn, "reasoning_content", "thinking", "reasoning"))
