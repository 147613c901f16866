"""One request's decode loop."""

import secrets
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain

from desktopchat.core.chat import Reply, Stop, StopReason, Timings
from desktopchat.core.errors import AppError, Cancelled
from desktopchat.core.events import Emit, Finished, Reading, Request, Started, Wrote
from desktopchat.core.settings import MAX_SEED
from desktopchat.core.tokens import Odds, Origin, Trace
from desktopchat.engine.context import Context, common_prefix
from desktopchat.engine.drafting import Drafter
from desktopchat.engine.model import Model
from desktopchat.engine.sampler import Sampler
from desktopchat.prompt.encoding import Prompt
from desktopchat.prompt.formatter import Formatter

_SECONDS_BETWEEN_EVENTS = 0.03
# Each event has the window draw. Where no core is spare, the model waits while it does.
_FEWER_EVENTS_WHEN_CROWDED = 4
Drawn = tuple[int, Odds]


def checkpoint_positions(prompt: Prompt) -> set[int]:
    """Where a later prompt is likely to part from this one: at an edit of the last message, or just after it."""
    user = prompt.last_user_text()
    return {user.start, max(user.start, user.stop - 2)}


class Generation:
    def __init__(self, model: Model, formatter: Formatter, request: Request, emit: Emit, speculate: bool) -> None:
        self._began = time.perf_counter()
        self._model = model
        self._vocabulary = model.vocabulary
        self._formatter = formatter
        self._request = request
        self._chat = request.chat
        self._emit = emit
        self._speculate = speculate
        self._stop_ids = formatter.stop_ids(request.settings)
        sampling = self._chat.sampling.over(model.file.sampling)
        self._sampling = replace(sampling, seed=secrets.randbelow(MAX_SEED) if sampling.seed is None else sampling.seed)
        self._first_token_at = self._last_token_at = self._last_event_at = self._reasoned_until = 0.0
        self._count = 0
        self._unsent: list[Drawn] = []

    def run(self, context: Context) -> None:
        """Raises before `Started` if the reply cannot begin; after it, always ends with `Finished`."""
        self._interval = _SECONDS_BETWEEN_EVENTS * (_FEWER_EVENTS_WHEN_CROWDED if context.uses_every_core else 1)
        prompt, dropped = self._model.prompt_for(self._formatter, self._request)
        opening = self._opening(prompt)
        with closing(Sampler(self._vocabulary, self._sampling, self._chat.grammar, self._stop_ids)) as sampler:
            self._parser = self._formatter.parser(self._chat, prompt)
            for token in opening.ids:
                sampler.accept(token, self._parser.is_answering)
                self._parser.feed(token)
            ids = prompt.ids + opening.ids
            cached, matched = len(context.tokens), common_prefix(context.tokens, ids)
            # The last token is always computed: a cache holds no logits.
            context.rewind(min(matched, len(ids) - 1))
            reply = Reply(
                model=self._model.file.name,
                template="" if self._chat.raw else self._formatter.template.name,
                sampling=self._sampling,
                token_ids=tuple(opening.ids),
                prompt_tokens=len(ids),
                opening_tokens=len(opening.ids),
                cached_tokens=cached,
                matched_tokens=matched,
                reused_tokens=len(context.tokens),
                dropped_messages=dropped,
                context_size=context.size,
            )
            trace = Trace.of(self._vocabulary, prompt.ids, bytes(prompt.origins))
            trace.extend(opening)
            self._emit(Started(reply, trace))
            try:
                self._read(context, ids, checkpoint_positions(prompt))
                with closing(self._tokens(context, sampler)) as tokens:
                    stop = self._write_turns(tokens, reply, Prompt("", ids, bytearray(trace.origins)))
            except Cancelled:
                stop = Stop(StopReason.CANCELLED)
            except AppError as error:
                stop = Stop(StopReason.ERROR, text=str(error))
        self._finish(stop)

    def _opening(self, prompt: Prompt) -> Trace:
        given, vocabulary = self._request.opening, self._vocabulary
        ids, odds = given.tokens.ids, given.tokens.odds
        if any(not 0 <= t < vocabulary.size or vocabulary.spelling(t) != given.tokens.spellings[t] for t in set(ids)):
            raise AppError("That reply was written with another vocabulary, so this model cannot go on from it.")
        if given.text:
            ids = self._formatter.answer_ids(self._chat, prompt, given.text)
            odds = [None] * len(ids)
        return Trace.of(vocabulary, ids, bytes([Origin.GENERATED]) * len(ids), odds)

    def _read(self, context: Context, ids: list[int], boundaries: set[int]) -> None:
        start = len(context.tokens)

        def report() -> bool:
            self._emit(Reading(len(context.tokens) - start, len(ids) - start))
            return True

        context.read(ids, boundaries, report, want_logits=True)

    def _tokens(self, context: Context, sampler: Sampler) -> Generator[Drawn, None, None]:
        """Yields tokens until the context is full. A draft only saves decodes: every token is drawn as usual."""
        token, odds = sampler.draw(context.logits(), self._parser.is_answering)
        yield token, odds
        drafter = Drafter([*context.tokens, token]) if self._speculate and context.can_truncate else None
        while (room := context.size - len(context.tokens) - 1) > 0:
            draft = drafter.propose(room - 1) if drafter else []
            context.decode([token, *draft], outputs=1 + len(draft))
            accepted = 0
            try:
                for guess in [*draft, None]:
                    token, odds = sampler.draw(context.logits(accepted), self._parser.is_answering)
                    yield token, odds
                    if drafter:
                        drafter.add(token)
                    if token != guess:
                        break
                    accepted += 1
            finally:
                if accepted < len(draft):
                    context.truncate(len(context.tokens) - len(draft) + accepted)
            if drafter:
                drafter.learn(len(draft), accepted)

    def _write_turns(self, tokens: Iterator[Drawn], reply: Reply, sequence: Prompt) -> Stop:
        stop = self._write_turn(tokens, sequence)
        for _ in range(self._chat.turn_limit - 1):
            if stop.reason is not StopReason.EOG or not self._formatter.ends_turn(sequence.ids[-1]):
                break
            following = None if self._at_limit() else next(tokens, None)
            if following is None or following[0] in self._stop_ids:
                break
            self._finish(stop)
            self._parser = self._formatter.parser(self._chat, sequence)
            origins = bytes(sequence.origins).replace(bytes([Origin.GENERATED]), bytes([Origin.EARLIER_REPLY]))
            size = len(sequence.ids)
            reply = replace(reply, prompt_tokens=size, cached_tokens=size, matched_tokens=size, reused_tokens=size)
            self._emit(
                Started(
                    replace(reply, token_ids=(), opening_tokens=0), Trace.of(self._vocabulary, sequence.ids, origins)
                )
            )
            stop = self._write_turn(chain([following], tokens), sequence)
        return stop

    def _write_turn(self, tokens: Iterator[Drawn], sequence: Prompt) -> Stop:
        for token, odds in tokens:
            self._last_token_at = now = time.perf_counter()
            self._first_token_at = self._first_token_at or now
            self._count += 1
            self._unsent.append((token, odds))
            sequence.add([token], Origin.GENERATED)
            spelling = self._vocabulary.spelling(token)
            if not self._parser.is_answering:
                self._reasoned_until = now
            if token in self._stop_ids:
                return Stop(StopReason.EOG, token, spelling.text)
            self._parser.feed(token)
            if text := self._parser.stop_text:
                return Stop(StopReason.STOP_TEXT, token if spelling.kind.is_marker else None, text)
            if self._at_limit():
                return Stop(StopReason.LENGTH)
            if now - self._last_event_at >= self._interval:
                self._last_event_at = now
                self._send()
        return Stop(StopReason.CONTEXT)

    def _at_limit(self) -> bool:
        return self._count == self._sampling.max_tokens

    def _send(self) -> None:
        ids, odds = [token for token, _ in self._unsent], [odds for _, odds in self._unsent]
        self._unsent = []
        tokens = Trace.of(self._vocabulary, ids, bytes([Origin.GENERATED]) * len(ids), odds)
        generate = self._last_token_at - self._first_token_at
        timings = Timings(
            first_token=max(self._first_token_at - self._began, 0),
            generate=generate,
            reasoning=max(self._reasoned_until - self._first_token_at, 0),
            tokens_per_second=(self._count - 1) / generate if generate else 0,
        )
        self._emit(Wrote(tokens, self._parser.content, self._parser.reasoning, self._parser.speaker, timings))

    def _finish(self, stop: Stop) -> None:
        self._parser.finish()
        self._send()
        self._emit(Finished(stop))
