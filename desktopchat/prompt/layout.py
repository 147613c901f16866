"""Renders turns, and works out which of the output is the template's and which is the messages'.

Templates cut, trim and join their input, so the output alone cannot tell. Each chat is rendered twice:
plainly, with only the markers that messages spell out disguised, and traced, with each message bracketed and
unable to form any marker. Where the two agree, the brackets say where every message landed.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from desktopchat.core.errors import TemplateError
from desktopchat.core.files import valid_unicode
from desktopchat.core.tokens import Vocabulary
from desktopchat.prompt.markers import Markers
from desktopchat.prompt.sandbox import Sandbox
from desktopchat.prompt.turns import Habits, Part, Turn

_BRACKETED = re.compile("\udff0([0-9]+)\udff1([^\udff0\udff2]*)\udff2")
_LONE_BRACKET = re.compile("\udff0[0-9]*\udff1?|[\udff1\udff2]")


class Span(NamedTuple):
    text: str
    # None where the template wrote the text.
    part: Part | None = None


@dataclass
class Layout:
    """Stretches of text with a marker between each two."""

    stretches: list[list[Span]]
    markers: list[int]


class Renderer:
    def __init__(self, sandbox: Sandbox, vocabulary: Vocabulary) -> None:
        self._sandbox = sandbox
        self.vocabulary = vocabulary
        self.markers = Markers(vocabulary.markers)
        self._tokens = {
            name: "" if token is None else vocabulary.spelling(token).text
            for name, token in (("bos_token", vocabulary.bos), ("eos_token", vocabulary.eos))
        }

    def text(
        self, source: str, messages: Sequence[dict[str, str]], habits: Habits, variables: dict[str, object]
    ) -> str:
        if habits.needs_reasoning_field:
            messages = [{"reasoning_content": ""} | each if each["role"] == "assistant" else each for each in messages]
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None, **self._tokens}
        return self._sandbox.render(source, {**defaults, **habits.variables, **variables, "messages": messages})

    def layout(self, source: str, turns: Sequence[Turn], habits: Habits, variables: dict[str, object]) -> Layout:
        def render(disguise: Callable[[Part], str]) -> tuple[list[str], list[int]]:
            messages = [self._message(turn, disguise) for turn in turns]
            return self.markers.split(self.text(source, messages, habits, variables))

        parts: list[Part] = []

        def bracket(part: Part) -> str:
            # Inside any outer whitespace, so that a template can still trim it.
            if not (core := part.text.strip()):
                return part.text
            parts.append(part)
            before, _, after = part.text.partition(core)
            return f"{before}\udff0{len(parts) - 1}\udff1{self.markers.hide_edges(core)}\udff2{after}"

        texts, markers = render(lambda part: self.markers.hide_names(part.text))
        try:
            traced_texts, traced_markers = render(bracket)
        except TemplateError as error:
            if error.runaway:
                raise
            traced_texts, traced_markers = [], None
        if traced_markers == markers:
            stretches = [self._spans(text, traced, parts) for text, traced in zip(texts, traced_texts, strict=True)]
            return Layout(stretches, markers)
        # Either the brackets misled the template, or it built a marker from a message. This is safe in both cases.
        texts, markers = render(lambda part: self.markers.hide_edges(part.text))
        return Layout([[Span(self._clean(text))] for text in texts], markers)

    def _message(self, turn: Turn, disguise: Callable[[Part], str]) -> dict[str, str]:
        role = self.markers.hide_edges(turn.speaker) or turn.role
        message = {"role": role, "content": "\n\n".join(map(disguise, turn.content))}
        if reasoning := "\n\n".join(map(disguise, turn.reasoning)):
            message |= {"reasoning_content": reasoning, "thinking": reasoning}
        return message

    def _spans(self, plain: str, traced: str, parts: list[Part]) -> list[Span]:
        pieces = _BRACKETED.split(traced)
        spans = [Span(self._clean(pieces[0]))]
        for index, inside, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            part = parts[int(index)] if int(index) < len(parts) else None
            spans += [Span(self._clean(inside), part), Span(self._clean(after))]
        text = self._clean(plain)
        if "".join(span.text for span in spans) == text:
            return spans
        return [Span(text, next((span.part for span in spans if span.part), None))]

    def _clean(self, text: str) -> str:
        return text if text.isascii() else valid_unicode(self.markers.reveal(_LONE_BRACKET.sub("", text)))
