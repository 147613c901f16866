"""Groups a repository's files into models, and recommends one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import msgspec

from desktopchat.core.errors import AppError
from desktopchat.core.files import is_safe_file_name
from desktopchat.core.machine import Machine
from desktopchat.core.offers import Offer, RemoteFile, Repository
from desktopchat.library.model_file import SPLIT_NAME
from desktopchat.library.placement import Fit, fit_of_download
from desktopchat.paths import RESOURCES

if TYPE_CHECKING:
    from desktopchat.library.hub import Hub

_QUANTISATION = re.compile(r"(?<![a-z0-9])((?:[IT]?Q\d(?:_[A-Z0-9]{1,3}){0,3})|B?F(?:16|32)|MXFP4)(?![a-z0-9])", re.I)
_NOT_A_MODEL = re.compile(r"mmproj|imatrix\.gguf|^imatrix", re.IGNORECASE)
_CONVERTER_INPUTS = re.compile(
    r"(config|tokenizer|tokenizer_config)\.json|chat_template\.jinja|model[^/]*\.safetensors"
)
# Best first: four bits keep nearly all of the quality at half the size of eight.
_PREFERRED = ("Q4_K_M", "MXFP4", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q6_K", "Q8_0", "Q3_K_M", "IQ3_M", "Q2_K")
# Small models suffer most from quantisation, and cost little at eight bits.
_SMALL_BYTES = 1_500_000_000


@dataclass(frozen=True)
class Starter:
    title: str
    about: str
    repository: str
    quantisation: str
    size: int
    thinks: bool = False

    def find_on(self, hub: "Hub") -> Offer:
        """File names change, so they are looked up when they are needed."""
        return choose(hub.repository(self.repository), self.quantisation)


def starters() -> list[Starter]:
    """The first is the one that a first run offers."""
    return msgspec.json.decode((RESOURCES / "starters.json").read_bytes(), type=list[Starter])


def offers_in(repository: str, revision: str, files: Sequence[RemoteFile]) -> tuple[Offer, ...]:
    """Files whose names could leave the models folder, and split models with a part missing, are left out."""
    safe = sorted((file for file in files if all(map(is_safe_file_name, file.path.split("/")))), key=lambda f: f.path)
    groups: dict[tuple[str, int], list[RemoteFile]] = {}
    for file in safe:
        if file.path.lower().endswith(".gguf") and not _NOT_A_MODEL.search(PurePosixPath(file.path).name):
            split = SPLIT_NAME.fullmatch(file.path)
            groups.setdefault((split["stem"], int(split["count"])) if split else (file.path[:-5], 1), []).append(file)
    offers = [
        Offer(repository, revision, stem, (_QUANTISATION.findall(stem) or [""])[-1].upper(), tuple(parts))
        for (stem, count), parts in groups.items()
        if len(parts) == count
    ]
    inputs = tuple(file for file in safe if _CONVERTER_INPUTS.fullmatch(file.path))
    if not offers and any(file.path.endswith(".safetensors") for file in inputs):
        return (Offer(repository, revision, f"{repository.rpartition('/')[2]}-Q8_0", "Q8_0", inputs, converts=True),)
    return tuple(sorted(offers, key=lambda offer: offer.size))


def recommended(offers: Sequence[Offer], machine: Machine) -> Offer:
    def preference(offer: Offer) -> tuple[int, int]:
        if offer.quantisation == "Q8_0" and offer.model_size <= _SMALL_BYTES:
            return -1, offer.size
        return _PREFERRED.index(offer.quantisation) if offer.quantisation in _PREFERRED else len(_PREFERRED), offer.size

    fitting = [offer for offer in offers if fit_of_download(offer.model_size, machine) is not Fit.NONE]
    return min(fitting, key=preference) if fitting else min(offers, key=lambda offer: offer.size)


def choose(repository: Repository, wanted: str) -> Offer:
    """The offer with this file name or quantisation."""
    wanted = wanted.casefold()

    def names(offer: Offer) -> set[str]:
        paths = [offer.name, *([] if offer.converts else (file.path for file in offer.files))]
        return {name.casefold() for path in paths for name in (path, PurePosixPath(path).name)}

    matches = [offer for offer in repository.offers if wanted in names(offer)]
    matches += [offer for offer in repository.offers if wanted == offer.quantisation.casefold()]
    if not matches:
        available = ", ".join(offer.quantisation or offer.name for offer in repository.offers)
        raise AppError(f"{repository.name} has no model called {wanted}; it has {available}.")
    return matches[0]
