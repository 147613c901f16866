"""Guesses several tokens ahead, for the main model to check in one step. A guess never changes what is drawn."""

from pathlib import Path

from desktopchat.core.errors import AppError
from desktopchat.core.machine import Gpu
from desktopchat.core.pipe import DraftChoice
from desktopchat.engine import devices
from desktopchat.engine.context import Context
from desktopchat.engine.draft_model import DraftModel
from desktopchat.engine.draft_planning import DraftPlanner
from desktopchat.engine.prompt_lookup import PromptLookup
from desktopchat.engine.speed import Speed
from desktopchat.engine.step_costs import DRAFT_LENGTHS, StepCosts
from desktopchat.library import placement
from desktopchat.library.model_file import ModelFile, describe


class Speculation:
    """For one loaded model. Guesses come from the chat's own text, or from a draft model, whichever promises more."""

    def __init__(self, file: ModelFile, speed: Speed, device: str | None) -> None:
        self._file, self._speed, self._device = file, speed, device
        self._costs = StepCosts(speed.tuning.step_costs, speed.is_on_gpu)
        self._choice = DraftChoice()
        self._model: DraftModel | None = None
        self._trouble = ""
        self._planner = DraftPlanner(self._costs.of_checking())
        self._adapts = True
        self._lookup = PromptLookup([])
        self._chat: list[int] = []
        # What the draft model has spent on the draft that is being checked, if that is its own.
        self._spent: float | None = None
        self._written = self._guessed = 0

    def close(self) -> None:
        if self._model:
            self._model.close()
        self._model = None

    def use(self, choice: DraftChoice) -> None:
        if choice.path != self._choice.path:
            self.close()
            self._trouble, self._written = "", 0
        self._choice = choice

    def explain(self) -> str:
        if self._trouble or not self._choice.path or not self._written:
            return self._trouble or self._choice.reason
        if not self._guessed:
            return f"{self._choice.reason} In the last reply, guessing would not have paid."
        return f"{self._choice.reason} It guessed {self._guessed / self._written:.0%} of the last reply."

    def begin_reply(self, chat: list[int], must_repeat: bool) -> None:
        self._lookup, self._chat, self._written, self._guessed = PromptLookup(chat), chat, 0, 0
        try:
            if self._choice.path and not (self._model or self._trouble):
                file = describe(Path(self._choice.path))
                self._model = DraftModel(file, self._file, self._costs, self._speed.threads, self._gpus())
        except AppError as error:
            self._give_up(error)
        if self._model:
            self._model.begin_reply()
        # Batches round differently, so a reply that must come out the same again cannot have the clock choose them.
        self._adapts = bool(self._model) or not must_repeat
        self._planner = DraftPlanner(self._costs.of_checking() if self._adapts else self._costs.fixed)

    def add(self, token: int, probability: float) -> None:
        self._chat.append(token)
        self._lookup.add(token)
        self._planner.note_token(probability)
        self._written += 1

    def propose(self, context: Context, room: int) -> list[int]:
        planner, limit, self._spent = self._planner, min(room, DRAFT_LENGTHS[-1]), None
        tokens, confidences = self._lookup.guess(limit)
        length = planner.best_ready_length(confidences) if tokens else 0
        if (model := self._model) and limit:
            planner.guess_cost, catching_up = model.guess_cost, model.cost_of_catching_up(len(self._chat))
            if planner.is_worth_starting(catching_up, planner.speedup(confidences[:length])):
                try:
                    tokens, confidences = model.guess(self._chat, limit, planner.wants_more, context.stop)
                except (AppError, ValueError) as error:
                    self._give_up(error)
                else:
                    length, self._spent = planner.best_length(confidences), len(tokens) * planner.guess_cost
        return tokens[:length]

    def learn(self, drafted: int, accepted: int, seconds: float) -> None:
        if not self._speed.threads.is_busy:
            self._costs.note_step(drafted, seconds)
        if drafted and self._adapts:
            self._planner.check_costs = self._costs.of_checking()
        if self._spent is not None:
            self._planner.note_draft(accepted + 1, self._spent + self._planner.check_costs[drafted])
            self._guessed += accepted

    def _gpus(self) -> list[Gpu]:
        if not self._speed.is_on_gpu:
            return []
        machine = devices.survey()
        fits = self._choice.needed_bytes <= placement.gpu_room(machine, self._device)
        return machine.usable_gpus(self._device) if fits else []

    def _give_up(self, error: Exception) -> None:
        """The reply does not depend on it."""
        self.close()
        self._trouble = f"None: {error}"
