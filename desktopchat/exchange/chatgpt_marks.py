"""The marks that ChatGPT's page draws as citations, links and cards."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from desktopchat.exchange.fields import paragraphs, text_of

# A kind and its arguments. A reply that was stopped may end inside one.
_MARK = re.compile("( ?)\ue200([^\ue200\ue201]*(?=\ue201)|[^\ue200\\s]*)\ue201?")
_SEPARATOR = "\ue202"
_LEFTOVERS = re.compile("[\ue200-\ue206]")
_OLD_CITATION = re.compile(
    r" ?(【(\d[\d:]*|turn\w+)†[^】\n]{0,300}】|【oaicite:\d+】"
    r"|(&#8203;)?:contentReference\[oaicite:\d+\]\{index=\d+\}(&#8203;)?)"
)
_WRITING = re.compile(r"^:::writing(\{.*\})?[ \t]*\n((?s:.*?))(?:\s?(?<!:):::[ \t]*$|\Z)", re.MULTILINE)
_SUBJECT = re.compile(r'\bsubject="([^"]+)"')
_PICTURE = re.compile(r"!\[")
_CITATIONS = ("grouped_webpages", "webpage")


def without_marks(text: str, references: Sequence[dict[str, Any]] = ()) -> str:
    """Each mark gives way to the words or the link that it stood for, if any."""
    if not _LEFTOVERS.search(text):
        return text
    counts = Counter(found[2].partition(_SEPARATOR)[0] for found in _MARK.finditer(text))
    by_mark = {each.get("matched_text"): each for each in references}
    by_kind: dict[str, list[dict[str, Any]]] = {}
    for each in references:
        kind = str(each.get("type"))
        by_kind.setdefault("cite" if kind.startswith(_CITATIONS) else kind, []).append(each)
    # Split exports do not say which mark a reference belongs to. Order tells, if none is missing.
    in_order = {kind: iter(found) for kind, found in by_kind.items() if len(found) == counts[kind]}

    def replacement(found: re.Match[str]) -> str:
        kind, *arguments = found[2].split(_SEPARATOR)
        next_of_kind: dict[str, Any] = next(in_order.get(kind, iter(())), {})
        alt = text_of(by_mark.get(found[0].lstrip(" "), next_of_kind).get("alt")).strip()
        words = _words(kind, arguments, "" if _PICTURE.search(alt) else alt)
        if words:
            return (" " if kind == "cite" else found[1]) + words
        return found[1] if text[found.end() : found.end() + 1].isalnum() else ""

    cleaned = _LEFTOVERS.sub("", _MARK.sub(replacement, text))
    return (cleaned if "\n\n\n" in text else re.sub(r"\n{3,}", "\n\n", cleaned)).strip("\n")


def plain_reply(text: str, references: Sequence[dict[str, Any]]) -> str:
    text = without_marks(text, references)
    if "【" in text or "oaicite" in text:
        text = _OLD_CITATION.sub("", text)
    return _WRITING.sub(_writing, text) if ":::writing" in text else text


def _words(kind: str, arguments: list[str], alt: str) -> str:
    first = arguments[0] if arguments else ""
    if kind.endswith("entity"):
        with suppress(ValueError, LookupError, TypeError):
            return text_of(json.loads(first)[1])
    if kind in ("url", "video", "link", "link_title"):
        address = next((each for each in arguments[1:] if re.match("https?://", each)), "")
        return f"[{first}]({address})" if address else alt or first
    return alt


def _writing(found: re.Match[str]) -> str:
    subject = _SUBJECT.search(found[1] or "")
    return paragraphs(f"Subject: {subject[1]}" if subject else "", found[2])
