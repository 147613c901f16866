"""Has formulas typeset in the background. Until one is ready, a view shows its source."""

import time
from itertools import islice

from PySide6.QtCore import QObject, Signal

from desktopchat.markup.maths import PATIENT, QUICK, Drawing, TooSlow, Typesetter
from desktopchat.viewmodels.tasks import Tasks

# A formula, and whether it is set within a line of text.
Key = tuple[str, bool]
_MOST_KEPT = 5000
_LARGEST_BATCH = 2000
_SHORTEST_BATCH_SECONDS = 0.05
# Qt lays a whole table out again for any change. Giving that a fixed share of the time keeps the total linear.
_LAYOUT_SHARE = 0.1


class Formulas(QObject):
    # A dictionary of new drawings.
    drawn = Signal(object)

    def __init__(self, tasks: Tasks, parent: QObject) -> None:
        super().__init__(parent)
        self._tasks = tasks
        self._drawings: dict[Key, Drawing | None] = {}
        self._wanted: dict[Typesetter, dict[Key, None]] = {QUICK: {}, PATIENT: {}}
        self._busy: set[Typesetter] = set()
        self._batch_seconds = _SHORTEST_BATCH_SECONDS

    def get(self, formula: str, inline: bool) -> Drawing | None:
        key = (formula, inline)
        if key not in self._drawings and key not in self._wanted[PATIENT]:
            self._wanted[QUICK][key] = None
            self._start(QUICK)
        return self._drawings.get(key)

    def _start(self, typesetter: Typesetter) -> None:
        if typesetter in self._busy or not self._wanted[typesetter]:
            return
        self._busy.add(typesetter)
        # The newest are the likeliest to be on screen.
        keys, seconds = list(islice(reversed(self._wanted[typesetter]), _LARGEST_BATCH)), self._batch_seconds

        def work() -> dict[Key, Drawing | TooSlow | None]:
            results, end = {}, time.perf_counter() + seconds
            for key in keys:
                results[key] = typesetter.draw(*key)
                if time.perf_counter() > end:
                    break
            return results

        self._tasks.run(work, lambda results: self._deliver(typesetter, results))

    def _deliver(self, typesetter: Typesetter, results: dict[Key, Drawing | TooSlow | None]) -> None:
        for key, result in results.items():
            del self._wanted[typesetter][key]
            if isinstance(result, TooSlow) and typesetter is QUICK:
                self._wanted[PATIENT][key] = None
            else:
                self._drawings[key] = result if isinstance(result, Drawing) else None
        for key in list(islice(self._drawings, max(len(self._drawings) - _MOST_KEPT, 0))):
            del self._drawings[key]
        began = time.thread_time()
        if drawings := {key: result for key, result in results.items() if isinstance(result, Drawing)}:
            self.drawn.emit(drawings)
        self._batch_seconds = max((time.thread_time() - began) / _LAYOUT_SHARE, _SHORTEST_BATCH_SECONDS)
        self._busy.remove(typesetter)
        for each in self._wanted:
            self._start(each)
