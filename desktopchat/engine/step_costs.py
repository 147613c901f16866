"""What speculation costs on this machine, counted in plain steps of the main model."""

from collections import defaultdict, deque
from statistics import median

# With the token before it, a draft makes a batch that suits the CPU kernels.
DRAFT_LENGTHS = (1, 3, 7, 11, 15)
# For each drafted token, until it has been measured. Hopeful, so that it is tried.
_HOPED_ON_CPU, _HOPED_ON_GPU = 0.2, 0.05
# For a batch of any length, and for each token in it, where measuring is not allowed. Cautious.
_FIXED_ON_CPU, _FIXED_ON_GPU = (1.8, 0.3), (1.1, 0.05)
_LEAST_SAMPLES, _MOST_SAMPLES = 3, 7
# A cost stays as it is within this much, so that the same reply is usually computed in the same batches.
_TOLERANCE = 0.15
# A plain step from longer ago says too little about now.
_FRESH_STEPS = 12


class StepCosts:
    def __init__(self, known: dict[str, float], is_on_gpu: bool) -> None:
        """What is learnt goes into `known`."""
        self._known = known
        self._hoped = _HOPED_ON_GPU if is_on_gpu else _HOPED_ON_CPU
        base, each = _FIXED_ON_GPU if is_on_gpu else _FIXED_ON_CPU
        self.fixed = {0: 1.0} | {length: base + each * length for length in DRAFT_LENGTHS}
        self._plain_seconds: deque[float] = deque(maxlen=_LEAST_SAMPLES)
        self._age = 0
        self._samples: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MOST_SAMPLES))

    def of(self, name: str, guess: float) -> float:
        return self._known.get(name, guess)

    def of_checking(self) -> dict[int, float]:
        """For a draft of each length."""
        costs, last = {0: 1.0}, 0
        for length in DRAFT_LENGTHS:
            # A cost that is measured too high would never be measured again, so a longer draft's limits it.
            longer = (self.of(f"check {more}", more + 1) for more in DRAFT_LENGTHS if more > length)
            costs[length] = min([self.of(f"check {length}", costs[last] + self._hoped * (length - last)), *longer])
            last = length
        return costs

    def note_step(self, drafted: int, seconds: float) -> None:
        if drafted:
            self.note(f"check {drafted}", seconds)
            self._age += 1
        else:
            if self._age > _FRESH_STEPS:
                self._plain_seconds.clear()
            self._plain_seconds.append(seconds)
            self._age = 0

    def note(self, name: str, seconds: float) -> None:
        if not self._plain_seconds or self._age > _FRESH_STEPS:
            return
        (samples := self._samples[name]).append(seconds / median(self._plain_seconds))
        cost, before = median(samples), self._known.get(name, 0)
        if len(samples) >= _LEAST_SAMPLES and abs(cost - before) > before * _TOLERANCE:
            self._known[name] = cost
