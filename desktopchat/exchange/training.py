"""The two JSON Lines formats for training data: OpenAI's messages and ShareGPT's conversations."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from desktopchat.core.chat import Role
from desktopchat.core.tree import WholeChat
from desktopchat.exchange.assembly import linear, role_of, text_of

_SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt"}


def _turns(whole: WholeChat) -> list[tuple[str, str]]:
    options = whole.chat.options
    system = [("system", options.system_prompt)] if options.system_prompt.strip() and not options.raw else []
    return system + [(message.prompt_role, message.full_text) for message in whole.branch() if message.full_text]


def json_line(value: object) -> str:
    # Some readers of JSON Lines also break lines at these.
    text = json.dumps(value, ensure_ascii=False)
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085") + "\n"


def write_openai(chats: Iterable[WholeChat]) -> Iterator[str]:
    for whole in chats:
        yield json_line({"messages": [{"role": role, "content": text} for role, text in _turns(whole)]})


def write_sharegpt(chats: Iterable[WholeChat]) -> Iterator[str]:
    for whole in chats:
        yield json_line(
            {"conversations": [{"from": _SHAREGPT_ROLES[role], "value": text} for role, text in _turns(whole)]}
        )


def recognises(record: dict[str, Any]) -> bool:
    return "messages" in record or "conversations" in record


def read_message(turn: dict[str, Any]) -> tuple[Role | None, str, str]:
    """An OpenAI message's role, content and reasoning."""
    content = turn.get("content") if "tool_calls" in turn else turn["content"]
    reasoning = turn.get("reasoning_content") or turn.get("thinking") or turn.get("reasoning")
    return role_of(turn["role"]), text_of(content), text_of(reasoning)


def read(record: dict[str, Any]) -> WholeChat:
    if "messages" in record:
        turns = [read_message(turn) for turn in record["messages"]]
    else:
        turns = [(role_of(turn["from"]), text_of(turn["value"]), "") for turn in record["conversations"]]
    if system := text_of(record.get("system")):
        turns.insert(0, ("system", system, ""))
    return linear(turns)
