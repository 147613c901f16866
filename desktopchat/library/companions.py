"""Tells a repository's models from the GGUF files that only accompany one, before any is downloaded."""

import re
from collections.abc import Sequence

from desktopchat.core.offers import Offer
from desktopchat.library.quantisations import bits_of

PROJECTOR = "a vision projector"
_DRAFTER, _ADAPTER = "a draft model for speculative decoding", "a LoRA adapter"
_NEVER_A_MODEL = {"eagle3": _DRAFTER, "dflash": _DRAFTER, "adapter": _ADAPTER}
# Whole models have these words in their names too.
_SOMETIMES_A_MODEL = {
    **dict.fromkeys(("mtp", "draft", "drafter", "eagle", "dspark", "assistant"), _DRAFTER),
    **dict.fromkeys(("projector", "vision", "encoder"), PROJECTOR),
    "lora": _ADAPTER,
}
_LARGEST_SHARE_OF_WEIGHTS = 0.25


def companions_among(files: Sequence[Offer]) -> dict[str, str]:
    """What each companion is, by its name."""
    kinds = {file.name: kind for file in files if (kind := _kind_by_name(file))}
    others = [file for file in files if file.name not in kinds]
    limit = max(map(_weights, others), default=0) * _LARGEST_SHARE_OF_WEIGHTS
    for file in others:
        if _weights(file) < limit and (kind := _first_kind(_words(file.name), _SOMETIMES_A_MODEL)):
            kinds[file.name] = kind
    return kinds


def _kind_by_name(file: Offer) -> str:
    words = _words(file.name.rpartition("/")[2])
    if "mmproj" in file.name.lower():
        return PROJECTOR
    # Beside a quantisation, the word only says how a model was made.
    if "imatrix" in words and (words[0] == "imatrix" or not file.quantisation):
        return "an importance matrix"
    # As llama.cpp's converter names an adapter.
    if words[-1] == "lora" and file.quantisation:
        return _ADAPTER
    # Publishers put a companion's kind in front of its model's name.
    prefix = [words[0]] if words[0] != _words(file.repository.rpartition("/")[2])[0] else []
    return _first_kind(words, _NEVER_A_MODEL) or _first_kind(prefix, _SOMETIMES_A_MODEL)


def _first_kind(words: list[str], kinds: dict[str, str]) -> str:
    return next((kinds[word] for word in words if word in kinds), "")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower()) or [""]


def _weights(file: Offer) -> float:
    """Comparable between quantisations, as sizes are not."""
    return file.size * 8 / bits_of(file.quantisation)
