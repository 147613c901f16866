"""The models that the app suggests, and which of them suits a machine."""

import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from desktopchat.core.machine import Machine
from desktopchat.core.offers import Offer
from desktopchat.library.abilities import Ability
from desktopchat.library.offers import choose
from desktopchat.library.placement import Fit, fit_of_download
from desktopchat.library.quantisations import QUANTISATION
from desktopchat.paths import RESOURCES

if TYPE_CHECKING:
    from desktopchat.library.hub import Hub


@dataclass(frozen=True)
class Starter:
    title: str
    # A few words, for a list.
    good_for: str
    about: str
    repository: str
    quantisation: str
    size: int
    abilities: tuple[Ability, ...] = ()

    def find_on(self, hub: "Hub") -> Offer:
        """File names change, so they are looked up when they are needed."""
        return choose(hub.repository(self.repository), self.quantisation)


@cache
def starters() -> tuple[Starter, ...]:
    """Weakest first. The first is a toy that any machine runs."""
    return msgspec.json.decode((RESOURCES / "starters.json").read_bytes(), type=tuple[Starter, ...])


def best_starter(machine: Machine) -> Starter:
    """The strongest that fits. Without a fast GPU, thinking first would mean minutes of waiting for each answer."""
    has_fast_gpu = any(not gpu.integrated or gpu.backend in ("MTL", "Metal") for gpu in machine.usable_gpus())

    def suits(starter: Starter) -> bool:
        fit = fit_of_download(starter.size, machine)
        return fit is Fit.GPU and has_fast_gpu if Ability.REASONING in starter.abilities else fit is not Fit.NONE

    return next(filter(suits, reversed(starters())), starters()[0])


def starter_named(name: str) -> Starter | None:
    """The starter that a file or a repository holds, in any quantisation and from any publisher."""
    family = _family(name)
    return next((starter for starter in starters() if _family(starter.repository) == family), None)


def _family(name: str) -> str:
    name = QUANTISATION.sub("", name.rpartition("/")[2]).lower()
    return "".join(word for word in re.findall(r"[^\W_]+", name) if word not in ("gguf", "qat"))
