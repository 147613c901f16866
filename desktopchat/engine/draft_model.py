"""A small model that guesses the next tokens of a large one. It is loaded when it is first wanted."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from desktopchat.core.machine import Gpu
from desktopchat.core.settings import Hardware
from desktopchat.core.stopping import StopFlag
from desktopchat.engine.context import Context, common_prefix
from desktopchat.engine.step_costs import StepCosts
from desktopchat.engine.threads import Threads
from desktopchat.engine.weights import Weights
from desktopchat.library import placement
from desktopchat.library.drafts import DRAFT_CONTEXT
from desktopchat.library.model_file import ModelFile

# It is shown only the end of a chat: reading 30,000 tokens would cost more than its guesses could ever save.
_TAIL_TOKENS = 256
# Until it is measured, a small model is taken to be slower than its size suggests.
_OVERHEAD = 1.5
_TOKENS_READ_FOR_ONE_GUESS = 6


class _SharedThreads(Threads):
    def __init__(self, main: Threads) -> None:
        self._main = main

    def choose(self, tokens: int) -> int:
        return self._main.current(tokens)

    current = choose


class DraftModel:
    def __init__(
        self, file: ModelFile, main: ModelFile, costs: StepCosts, threads: Threads, gpus: Sequence[Gpu]
    ) -> None:
        self.file = file
        self._main, self._costs, self._threads, self._gpus = main, costs, _SharedThreads(threads), gpus
        self._cost_name = f"guess {Path(file.path).name} {file.size} {bool(gpus)}"
        self._resources = ExitStack()
        self._context: Context | None = None
        # How far into the chat it has read, and which of the chat's tokens its context holds before its own guesses.
        self._position = 0
        self._read: list[int] = []

    @property
    def guess_cost(self) -> float:
        return self._costs.of(self._cost_name, _OVERHEAD * self.file.size / self._main.size)

    def close(self) -> None:
        self._resources.close()
        self._context = None

    def begin_reply(self) -> None:
        self._position, self._read = 0, []

    def cost_of_catching_up(self, length: int) -> float:
        return min(length - self._position, _TAIL_TOKENS) * self.guess_cost / _TOKENS_READ_FOR_ONE_GUESS

    def guess(
        self, chat: Sequence[int], limit: int, wants_more: Callable[[list[float]], bool], stop: StopFlag
    ) -> tuple[list[int], list[float]]:
        """Tokens, and how sure it is of each."""
        context = self._context or self._load(stop)
        context.obey(stop)
        self._catch_up(context, chat, room=limit)
        tokens: list[int] = []
        confidences: list[float] = []
        while True:
            began, logits = time.perf_counter(), context.logits()[: self._main.vocabulary_size]
            tokens.append(token := int(logits.argmax()))
            confidences.append(1 / float(np.exp(logits - logits[token]).sum()))
            if len(tokens) == limit or not wants_more(confidences):
                return tokens, confidences
            context.decode([token], outputs=1)
            self._costs.note(self._cost_name, time.perf_counter() - began)

    def _load(self, stop: StopFlag) -> Context:
        with ExitStack() as resources:
            layers = placement.layer_count(self.file) if self._gpus else 0
            weights = Weights(self.file, self._gpus, layers, keep_going=lambda _fraction: not stop.is_set())
            resources.enter_context(closing(weights))
            flash = None if layers else False
            self._context = resources.enter_context(
                closing(Context(weights, DRAFT_CONTEXT, Hardware(flash_attention=flash), self._threads))
            )
            self._resources = resources.pop_all()
        return self._context

    def _catch_up(self, context: Context, chat: Sequence[int], room: int) -> None:
        new = chat[self._position :]
        if not self._read or len(new) > _TAIL_TOKENS or len(self._read) + len(new) + room > context.size:
            # Attention leans on a text's first token, whatever that is.
            self._read, new = [], chat if len(chat) <= _TAIL_TOKENS else [chat[0], *chat[1 - _TAIL_TOKENS :]]
        # The main model may have a few more tokens, as padding.
        wanted = self._read + [token if token < self.file.vocabulary_size else 0 for token in new]
        # Its last token is computed again, for the logits.
        kept = min(common_prefix(context.tokens, wanted), len(wanted) - 1) if self._read else 0
        if not context.rewind(kept):
            context.clear()
        while rest := wanted[len(context.tokens) :]:
            context.decode(rest[: context.step], outputs=int(len(rest) <= context.step))
        self._position, self._read = len(chat), wanted
