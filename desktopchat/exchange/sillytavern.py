"""SillyTavern's chats: a header, which group chats may lack, and then a line for each message."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from desktopchat.core.chat import Role
from desktopchat.exchange.assembly import ForeignChat, Node, assemble, chain, stable_id
from desktopchat.exchange.fields import file_named, first_of, seconds, text_of
from desktopchat.exchange.records import Record

# Not strptime, whose months follow the system's language.
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SPOKEN_DATE = re.compile(r"([a-z]{3})[a-z]* (\d\d?), (\d{4}) (\d\d?):(\d\d) ?([ap])m", re.IGNORECASE)
_FILE_DATE = re.compile(r"(\d{4})-(\d\d?)-(\d\d?) ?@(\d\d?)h ?(\d\d?)m ?(\d\d?)s")


def begins(line: dict[str, Any]) -> bool:
    is_header = "chat_metadata" in line or ("user_name" in line and "character_name" in line)
    return _is_message(line) or (is_header and not line.keys() & {"messages", "conversations"})


def continues(_first: dict[str, Any], line: dict[str, Any]) -> bool:
    return _is_message(line)


def joined(_first: Record, lines: list[dict[str, Any]]) -> dict[str, Any]:
    return {"sillytavern": lines}


def recognises(record: dict[str, Any]) -> bool:
    return "sillytavern" in record


def read(record: dict[str, Any]) -> ForeignChat:
    first = record["sillytavern"][0]
    lines = [line for line in record["sillytavern"] if _is_message(line) and _role(line)]
    characters = list(dict.fromkeys(text_of(line.get("name")) for line in lines if _role(line) == "assistant"))
    nodes, last = chain(_versions(line, is_group=len(characters) > 1) for line in lines)
    chat = assemble(
        stable_id("sillytavern", _identity(first, lines)),
        nodes,
        last,
        ", ".join(characters),
        _time(first.get("create_date")),
    )
    # A chat's checkpoints and branches are files with the same beginning, so one must not rearrange another.
    return replace(chat, only_grows=True)


def _identity(first: dict[str, Any], lines: list[dict[str, Any]]) -> object:
    if first.get("create_date"):
        return first["create_date"], first.get("character_name")
    # Newer files have an id instead, and older group chats have neither.
    return (first.get("chat_metadata") or {}).get("integrity") or [
        (line.get("name"), line.get("send_date"), line["mes"]) for line in lines[:2]
    ]


def _is_message(line: dict[str, Any]) -> bool:
    return "mes" in line and ("is_user" in line or "name" in line)


def _role(line: dict[str, Any]) -> Role | None:
    if (kind := (line.get("extra") or {}).get("type")) == "narrator":
        return "system"
    # Without a type, is_system marks a real message that was hidden from the model. With one, it is the app's notice.
    return None if kind and line.get("is_system") else "user" if line.get("is_user") else "assistant"


def _versions(line: dict[str, Any], is_group: bool) -> tuple[list[Node], int]:
    swipes, details, chosen = line.get("swipes") or [], line.get("swipe_info") or [], line.get("swipe_id")
    sources = [
        {"send_date": line.get("send_date"), **((details[index] or {}) if index < len(details) else {}), "mes": text}
        for index, text in enumerate(swipes)
    ]
    if not (isinstance(chosen, int) and 0 <= chosen < len(swipes)):
        chosen = swipes.index(line["mes"]) if line["mes"] in swipes else len(swipes)
    # The line itself has the edits made to its swipe.
    sources[chosen : chosen + 1] = [line]
    role = _role(line)
    speaker = text_of(line.get("name")) if is_group and role == "assistant" else ""
    return [_node(source, role, speaker) for source in sources], chosen


def _node(source: dict[str, Any], role: Role | None, speaker: str) -> Node:
    extra, text = source.get("extra") or {}, text_of(source["mes"])
    attached = [each for each in (extra.get("file"), *(extra.get("files") or ())) if each]
    pictures = [extra.get("image"), *(each.get("url") for each in extra.get("media") or ())]
    return Node(
        "",
        None,
        role,
        f"{speaker}: {text}" if speaker and text else text,
        text_of(extra.get("reasoning")),
        _time(first_of(source, "gen_started", "send_date")),
        text_of(extra.get("model")),
        [file_named(each.get("name"), each.get("text")) for each in attached]
        + [file_named(each, "", "Picture") for each in pictures if each],
        verbatim=text,
    )


def _time(value: object) -> float | None:
    with suppress(ValueError):
        if found := _SPOKEN_DATE.match(str(value)):
            day, year, hour, minute = map(int, found.groups()[1:5])
            hour = hour % 12 + (12 if found[6].lower() == "p" else 0)
            value = datetime(year, _MONTHS.index(found[1].lower()) + 1, day, hour, minute).isoformat()
        elif found := _FILE_DATE.match(str(value)):
            value = "{}-{:0>2}-{:0>2}T{:0>2}:{:0>2}:{:0>2}".format(*found.groups())
    return seconds(value)
