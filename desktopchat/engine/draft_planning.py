"""Decides when guessing pays, and how far to guess. Time is counted in plain steps of the main model."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from desktopchat.engine.step_costs import DRAFT_LENGTHS

_SMOOTHING = 0.12
_LEAST_SPEEDUP = 1.15
# Each step that a draft model has lost raises that bar, and every token forgives a little.
_BAR_FOR_A_LOST_STEP, _FORGIVEN_A_TOKEN, _MOST_CREDIT = 0.08, 0.01, 8
# Catching up with the chat is paid for once, by about this many drafts.
_DRAFTS_IN_A_RUN = 6


class DraftPlanner:
    """For one reply. A confidence is the chance that a guess is right if those before it are."""

    def __init__(self, check_costs: dict[int, float]) -> None:
        # What checking a draft of each length costs, and what the draft model's guessing one token does.
        self.check_costs = check_costs
        self.guess_cost = 0.0
        self._predictability = 0.5
        self._balance = 0.0

    def note_token(self, probability: float) -> None:
        """Where the main model is sure of its tokens, a small one agrees about as often. Knowing that costs nothing."""
        self._predictability += _SMOOTHING * (probability - self._predictability)
        self._balance = min(self._balance + _FORGIVEN_A_TOKEN, _MOST_CREDIT)

    def note_draft(self, tokens_won: int, cost: float) -> None:
        self._balance += tokens_won - cost

    def speedup(self, confidences: Sequence[float]) -> float:
        """Of a draft that has been made."""
        return _expected_tokens(confidences) / self.check_costs[len(confidences)]

    def best_ready_length(self, confidences: Sequence[float]) -> int:
        """Of guesses that cost nothing to make."""
        lengths = [length for length in DRAFT_LENGTHS if length <= len(confidences)]
        best = max(lengths, key=lambda length: self.speedup(confidences[:length]), default=0)
        return best if self.speedup(confidences[:best]) > _LEAST_SPEEDUP else 0

    def is_worth_starting(self, catching_up: float, rival_speedup: float) -> bool:
        """For the draft model."""
        bar = max(_LEAST_SPEEDUP, rival_speedup) + _BAR_FOR_A_LOST_STEP * max(-self._balance, 0)
        return self._hoped_speedup(catching_up / _DRAFTS_IN_A_RUN) > bar

    def wants_more(self, confidences: Sequence[float]) -> bool:
        made, worth = len(confidences), self._worth_of_a_token()
        hoped = [*confidences, *[self._predictability] * (DRAFT_LENGTHS[-1] - made)]
        so_far = self._gain(confidences[: self.best_length(confidences)], worth)
        return any(
            self._gain(hoped[:length], worth) - (length - made) * self.guess_cost > so_far
            for length in DRAFT_LENGTHS
            if length > made
        )

    def best_length(self, confidences: Sequence[float]) -> int:
        lengths, worth = [length for length in self.check_costs if length <= len(confidences)], self._worth_of_a_token()
        return max(lengths, key=lambda length: self._gain(confidences[:length], worth))

    def _worth_of_a_token(self) -> float:
        """What it would otherwise cost, which is less than a step where drafts do well."""
        return 1 / self._hoped_speedup()

    def _gain(self, confidences: Sequence[float], worth: float) -> float:
        return _expected_tokens(confidences) * worth - self.check_costs[len(confidences)]

    def _hoped_speedup(self, extra_cost: float = 0) -> float:
        return max(
            _expected_tokens([self._predictability] * length) / (cost + length * self.guess_cost + extra_cost)
            for length, cost in self.check_costs.items()
        )


def _expected_tokens(confidences: Sequence[float]) -> float:
    """The main model always adds one of its own."""
    return 1 + sum(accumulate(confidences, mul))
