"""An example as it is trained: its tokens, which of them are learnt, and what is wrong with it."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

from desktopchat.core.chat import Message
from desktopchat.core.errors import UnusableMessage
from desktopchat.core.parts import Reasoning, Text, text_parts
from desktopchat.core.scoring import IGNORED_LABEL, Example, Fault, Problem
from desktopchat.core.settings import Options
from desktopchat.core.tokens import Origin, Vocabulary, is_picture, shared_length
from desktopchat.prompt.encoding import Prompt, See, encode_verbatim, leading_bos
from desktopchat.prompt.formatter import Formatter
from desktopchat.prompt.probing import TEXT_BY_DESIGN
from desktopchat.prompt.spelt import spelt_markers

_REPLY, _FRAME = (Origin.EARLIER_REPLY, Origin.TOOL_CALL), (Origin.TEMPLATE, Origin.UNTRACED)
_LONGEST_LEAD = 64
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)


@dataclass
class Trained:
    prompt: Prompt
    # The positions of each reply's tokens, through its end token.
    replies: list[range]
    problems: list[Problem]


def as_trained(
    example: Example, formatter: Formatter, options: Options, stop_ids: Container[int], see: See | None
) -> Trained:
    vocabulary, problems = formatter.vocabulary, list[Problem]()
    if example.messages and not options.raw:
        messages = [
            _with_own_reasoning(each) if formatter.behaviour.writes_reasoning else each for each in example.messages
        ]
        prompt = formatter.prompt(options, messages, see, is_whole=True)
        replies = _replies(prompt, messages, formatter.reply_openings(options.thinking), stop_ids)
        if example.masked:
            replies = list(_unmasked(replies, prompt, messages, example.masked))
        problems += _template_problems(prompt, messages, formatter, options)
    else:
        prompt = formatter.prompt(options, example.messages, see) if example.messages else _given(example, formatter)
        replies = _labelled(example.labels) if example.labels else [range(len(prompt.ids))]
    if len(doubled := leading_bos(prompt.ids, vocabulary)) > 1:
        cause = ": the text has one, and the tokenizer adds another" * (example.gets_bos and vocabulary.wants_bos)
        problems.append(Problem(Fault.DOUBLE_BOS, f"It begins with BOS twice{cause}.", doubled[1]))
    pieces = [None if is_picture(token) else vocabulary.spelling(token) for token in prompt.ids]
    harmless = TEXT_BY_DESIGN if formatter.behaviour.turn_end else ()
    for position, name in spelt_markers(pieces, formatter.markers, harmless)[:1]:
        problems.append(Problem(Fault.MARKER_AS_TEXT, f"It has {name} as ordinary text, not as one token.", position))
    problems += _ending_problems(prompt.ids, replies, vocabulary, stop_ids, is_chat=bool(example.messages))
    return Trained(prompt, replies, problems)


def _given(example: Example, formatter: Formatter) -> Prompt:
    vocabulary, prompt = formatter.vocabulary, Prompt()
    if strange := [token for token in example.ids if not 0 <= token < vocabulary.size]:
        raise UnusableMessage(f"This model has no token {strange[0]}: its ids end at {vocabulary.size - 1}.")
    if example.gets_bos and vocabulary.wants_bos and vocabulary.bos is not None:
        prompt.add([vocabulary.bos], Origin.TEMPLATE)
    ids = example.ids or encode_verbatim([Message.of("user", example.text)], vocabulary, formatter.markers).ids
    prompt.add(ids, Origin.TEMPLATE)
    return prompt


def _labelled(labels: Sequence[int]) -> list[range]:
    return _runs(range(len(labels)), lambda position: labels[position] != IGNORED_LABEL)


def _runs(positions: range, is_learnt: Callable[[int], bool]) -> list[range]:
    return [range((run := list(each))[0], run[-1] + 1) for is_kept, each in groupby(positions, is_learnt) if is_kept]


def _with_own_reasoning(message: Message) -> Message:
    """Data sets keep reasoning inside the text, where the template would look for it."""
    if message.role != "assistant" or message.reasoning or not (found := _THOUGHT.match(message.content)):
        return message
    others = (part for part in message.parts if not isinstance(part, Text | Reasoning))
    return replace(message, parts=(*text_parts(message.content[found.end() :], found[1].strip()), *others))


def _replies(
    prompt: Prompt, messages: Sequence[Message], openings: Sequence[list[int]], stop_ids: Container[int]
) -> list[range]:
    """All that the model would write itself: from where a prompt would end, to the end token."""
    ids, origins, own = prompt.ids, prompt.origins, {each.id for each in messages if each.prompt_role == "assistant"}
    replies: list[range] = []

    def is_reply(position: int) -> bool:
        return origins[position] in _REPLY and prompt.sources[position] in own

    def end_of(start: int) -> int:
        end = start
        for position in takewhile(lambda each: origins[each] in _FRAME or is_reply(each), range(start, len(ids))):
            if origins[position] in _FRAME and ids[position] in stop_ids:
                return position + 1
            end = position + 1 if is_reply(position) else end
        return end

    position = gap = 0
    while position < len(ids):
        start = position
        if is_reply(position):
            start = gap + _after_opening(ids[gap:position], openings)
        # Nothing can be traced of a reply that is empty, or that the template has changed.
        elif origins[position] not in _FRAME or not _follows(ids, position, openings[-1] or openings[0]):
            gap = gap if origins[position] in _FRAME else position + 1
            position += 1
            continue
        end = end_of(position)
        replies += [range(start, end)] * (end > position)
        position = gap = max(end, position + 1)
    return replies


def _unmasked(
    replies: list[range], prompt: Prompt, messages: Sequence[Message], masked: Container[str]
) -> Iterator[range]:
    """A template may join several replies in one turn, of which only some are masked."""
    keys, number = [each.id for each in messages if each.prompt_role == "assistant"], -1
    numbers: dict[str | None, int] = {key: index for index, key in enumerate(keys)}
    for reply in replies:
        traced = {each: numbers[prompt.sources[each]] for each in reply if prompt.sources[each] in numbers}
        # One that cannot be traced is the next in order.
        number, is_learnt = next(iter(traced.values()), min(number + 1, len(keys) - 1)), {}
        for position in reply:
            number = traced.get(position, number)
            is_learnt[position] = keys[number] not in masked
        yield from _runs(reply, is_learnt.__getitem__)


def _follows(ids: list[int], position: int, opening: list[int]) -> bool:
    return 0 < len(opening) <= position and ids[position - len(opening) : position] == opening


def _after_opening(gap: list[int], openings: Sequence[list[int]]) -> int:
    """A whole chat may lack the last of what opens a reply in a prompt, such as an open <think>."""
    # A template may put a long text of its own, such as its tools, before the first reply.
    places = range(max(len(gap) - _LONGEST_LEAD, 0), len(gap))
    best = (max(((shared_length(gap[start:], each), start) for start in places), default=(0, 0)) for each in openings)
    return max((start + length for length, start in best if length), default=len(gap))


def _template_problems(
    prompt: Prompt, messages: Sequence[Message], formatter: Formatter, options: Options
) -> Iterator[Problem]:
    """We repair some of these in a chat. A trainer would not."""
    if formatter.behaviour.doubles_bos:
        yield Problem(Fault.DOUBLE_BOS, "The template writes BOS twice.", 0)
    elif (bos := formatter.vocabulary.bos) is not None and prompt.ids[:1] == [bos]:
        name = formatter.vocabulary.spelling(bos).text
        if messages[0].content.lstrip().startswith(name):
            yield Problem(Fault.DOUBLE_BOS, f"Its first turn begins with {name}, after the template's own.", 0)
    takes, roles = formatter.behaviour.capabilities, ["system"] * bool(options.system_prompt.strip())
    for number, message in enumerate(messages, 1):
        role, turn = message.prompt_role, f"turn {number} ({message.prompt_role})"
        is_refused = (
            not (takes.takes_later_system if roles else takes.takes_system)
            if role == "system"
            else (roles[-1:] == [role] and not takes.takes_repeated_roles)
            or (role == "assistant" and "user" not in roles and not takes.takes_opening_reply)
        )
        roles += [role, *["tool"] * bool(message.calls)]
        if is_refused:
            yield Problem(Fault.DROPPED_TURN, f"The template drops or refuses {turn}; here it is made to fit.")
        elif message.content.strip() not in prompt.text:
            yield Problem(Fault.DROPPED_TURN, f"The template drops {turn}, or part of it.")
        elif message.reasoning.strip() not in prompt.text:
            yield Problem(Fault.DROPPED_TURN, f"The template drops the reasoning of {turn}.")
        else:
            continue
        return


def _ending_problems(
    ids: list[int], replies: list[range], vocabulary: Vocabulary, stop_ids: Container[int], is_chat: bool
) -> Iterator[Problem]:
    if not (replies and replies[-1]):
        yield Problem(Fault.NO_REPLY, "It has no reply to learn from.")
        return
    visible = (each for each in reversed(replies[-1]) if ids[each] < 0 or vocabulary.spelling(ids[each]).piece.strip())
    if ids[last := next(visible, replies[-1][-1])] in stop_ids:
        return
    if (after := replies[-1].stop) < len(ids) and ids[after] in stop_ids:
        message = "Its end token is masked in the labels, as happens when it also pads, so stopping is never learnt."
        yield Problem(Fault.NO_END_TOKEN, message, after)
    else:
        lead = "No end token follows its last reply" if is_chat else "It does not end with an end token"
        yield Problem(Fault.NO_END_TOKEN, f"{lead}, so stopping is never learnt, unless the trainer adds one.", last)
