"""Which models can guess ahead for which."""

from collections.abc import Iterable
from pathlib import Path

from desktopchat.core.errors import AppError
from desktopchat.core.machine import Footprint
from desktopchat.core.settings import Hardware
from desktopchat.library import placement
from desktopchat.library.model_file import ModelFile, describe

DRAFT_CONTEXT = 1024
# Sizes of one family differ in the padding at their vocabulary's end.
_MOST_PADDING = 512
# Shares of the main model's size. Up to the first, larger is better; past the second, guessing costs too much.
_BEST_SHARE, _LARGEST_SHARE = 1 / 10, 1 / 5


def shares_vocabulary(first: ModelFile, second: ModelFile) -> bool:
    """A few renamed tokens do not matter, since every guess is checked."""
    is_alike = first.vocabulary_sample == second.vocabulary_sample
    return is_alike and abs(first.vocabulary_size - second.vocabulary_size) <= _MOST_PADDING


def candidates(main: ModelFile, files: Iterable[ModelFile]) -> list[ModelFile]:
    """The best first."""
    suitable = [file for file in files if file.size <= main.size * _LARGEST_SHARE and shares_vocabulary(main, file)]
    return sorted(
        suitable, key=lambda file: (file.size > main.size * _BEST_SHARE, abs(file.size - main.size * _BEST_SHARE))
    )


def describe_draft(path: Path, main: ModelFile) -> ModelFile:
    """Raises AppError, with the cause, unless this file can draft for that model."""
    if not (draft := describe(path)).has_weights:
        raise AppError(f"{draft.name} holds only a vocabulary, so it cannot be a draft model.")
    if not shares_vocabulary(main, draft):
        raise AppError(f"{draft.name} cannot draft for {main.name}, because their vocabularies differ.")
    return draft


def needed_bytes(draft: ModelFile, footprint: Footprint) -> int:
    return placement.estimate(draft, footprint, Hardware(), 0, DRAFT_CONTEXT).ram.total
