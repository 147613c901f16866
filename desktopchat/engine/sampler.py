"""Draws tokens with the user's settings, and notes the odds at each."""

import ctypes
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desktopchat.core.errors import AppError, ModelError
from desktopchat.core.settings import Sampling
from desktopchat.core.tokens import Odds
from desktopchat.engine import native
from desktopchat.engine.native import llama
from desktopchat.engine.vocabulary import EngineVocabulary

_ALTERNATIVES = 10
_PENALTY_WINDOW = 64
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_CANDIDATES = ctypes.POINTER(llama.llama_token_data)
_BLOCKS = 64
# The engine parses and checks grammars by recursion, which a huge one would overflow.
MAX_GRAMMAR_CHARACTERS = 100_000
_MAX_GRAMMAR_GROUPS = 2_000


class Sampler:
    def __init__(
        self, vocabulary: EngineVocabulary, settings: Sampling, grammar: str, stop_ids: Collection[int]
    ) -> None:
        self._grammar = _compile_grammar(vocabulary, grammar) if grammar.strip() else None
        self._stop_ids = np.array(sorted(stop_ids), np.intp)
        self._suppressed = np.array(vocabulary.suppressed(), np.intp)
        self._scratch = np.empty(vocabulary.size, np.float32)
        self._all_ids = np.arange(vocabulary.size)
        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        stages = []
        penalty = settings.repeat_penalty or 1.0
        if penalty != 1:
            stages.append(llama.llama_sampler_init_penalties(vocabulary.size, _PENALTY_WINDOW, penalty, 0, 0))
        if settings.temperature:
            stages += [
                llama.llama_sampler_init_top_k(settings.top_k),
                llama.llama_sampler_init_top_p(settings.top_p, 1),
                llama.llama_sampler_init_min_p(settings.min_p, 1),
                llama.llama_sampler_init_temp(settings.temperature),
                llama.llama_sampler_init_dist(settings.seed),
            ]
        else:
            stages.append(llama.llama_sampler_init_greedy())
        for stage in stages:
            llama.llama_sampler_chain_add(self._chain, stage)
        # Only so many tokens can survive top-k, even if the penalty pushes every recent one out.
        top_k = settings.top_k if settings.temperature else 1
        self._contenders = top_k + _PENALTY_WINDOW * (penalty > 1) if top_k and penalty >= 1 else 0

    def close(self) -> None:
        llama.llama_sampler_free(self._chain)
        if self._grammar:
            llama.llama_sampler_free(self._grammar)

    def draw(self, logits: NDArray[np.float32], constrained: bool) -> tuple[int, Odds]:
        if len(self._suppressed):
            logits[self._suppressed] = -np.inf
        ranked = _likeliest(logits, max(self._contenders, _ALTERNATIVES))
        if not len(ranked) or not np.isfinite(logits[ranked[0]]):
            raise ModelError("The model computed values that are not numbers, so its file is probably damaged.")
        grammar = self._grammar if constrained else None
        ids = ranked if self._contenders and not grammar else self._all_ids
        candidates, array = _candidates(ids, logits[ids])
        if grammar:
            llama.llama_sampler_apply(grammar, array)
            if not np.isfinite(candidates["logit"]).any():
                raise AppError("The grammar allows no token at this point.")
        llama.llama_sampler_apply(self._chain, array)
        token = int(array.data[array.selected].id)
        self.accept(token, constrained)
        return token, self._odds(logits, token, ranked[:_ALTERNATIVES])

    def accept(self, token: int, constrained: bool) -> None:
        if self._grammar and constrained:
            # Accepting a token that the grammar forbids would abort the process.
            candidates, array = _candidates(np.array([token]), np.zeros(1, np.float32))
            llama.llama_sampler_apply(self._grammar, array)
            if not np.isfinite(candidates["logit"][0]):
                raise AppError("The grammar does not allow the reply to begin that way.")
            llama.llama_sampler_accept(self._grammar, token)
        llama.llama_sampler_accept(self._chain, token)

    def _odds(self, logits: NDArray[np.float32], token: int, likeliest: NDArray[np.intp]) -> Odds:
        weights = np.subtract(logits, logits[likeliest[0]], out=self._scratch)
        total = float(np.exp(weights, out=weights).sum())
        if total != total:
            raise ModelError("The model computed values that are not numbers, so its file is probably damaged.")
        return Odds(
            float(weights[token]) / total,
            float(weights[self._stop_ids].sum()) / total,
            likeliest.tolist(),
            (weights[likeliest] / total).tolist(),
        )


def _likeliest(logits: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """The ids of the highest logits, best first, without sorting the whole vocabulary."""
    # At least `count` logits reach the `count`-th highest of these maxima.
    maxima = logits[: len(logits) // _BLOCKS * _BLOCKS].reshape(_BLOCKS, -1).max(axis=0)
    floor = np.partition(maxima, -count)[-count] if count <= len(maxima) else -np.inf
    ids = np.flatnonzero(logits >= floor)
    return ids[np.argsort(-logits[ids], kind="stable")[:count]]


def _candidates(ids: NDArray[np.intp], logits: NDArray[np.float32]) -> tuple[NDArray[Any], Any]:
    """The engine's array points into the first result, which must outlive it."""
    candidates = np.zeros(len(ids), _CANDIDATE)
    candidates["id"], candidates["logit"] = ids, logits
    return candidates, llama.llama_token_data_array(candidates.ctypes.data_as(_CANDIDATES), len(ids), -1, False)


def _compile_grammar(vocabulary: EngineVocabulary, grammar: str) -> Any:
    if len(grammar) > MAX_GRAMMAR_CHARACTERS or grammar.count("(") > _MAX_GRAMMAR_GROUPS:
        raise AppError(
            f"The grammar is too large: the limit is {MAX_GRAMMAR_CHARACTERS:,} characters "
            f"and {_MAX_GRAMMAR_GROUPS:,} brackets."
        )
    with native.listening() as log:
        sampler = llama.llama_sampler_init_grammar(vocabulary.handle, grammar.encode(errors="replace"), b"root")
    if not sampler:
        raise AppError(f"The grammar is not valid: {log.reason}.")
    return sampler
