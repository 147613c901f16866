"""A model in plain words. Unless the catalogue knows it, these go by its name and size."""

import re

from desktopchat.core.offers import Traits
from desktopchat.library.abilities import Ability, abilities_of
from desktopchat.library.catalogue import starter_named

_SPECIALITIES = {
    r"coder|codestral|devstral|codellama|codegemma": "writing and explaining code",
    r"math": "maths",
    r"translat": "translation",
}
# The most parameters of each class.
_CLASSES = (
    (0.7e9, "A toy: very quick and fine for trying things out, but it often gets facts wrong."),
    (2.5e9, "Small and quick: good for rewriting and summarising short texts, weak on facts."),
    (10e9, "Mid-sized: good for everyday questions, writing and simple code."),
    (40e9, "Large: good for harder questions, long texts and code."),
    (float("inf"), "Very large: for the hardest questions, and slow without a powerful machine."),
)


def good_for(name: str, parameters: int) -> str:
    if starter := starter_named(name):
        return starter.about
    name = name.rpartition("/")[2].lower()
    if re.search(r"(?<![a-z])base(?![a-z])", name):
        return "By its name, a base model: it continues a text rather than answering it."
    for pattern, speciality in _SPECIALITIES.items():
        if re.search(rf"(?<![a-z])({pattern})", name):
            return f"By its name, made for {speciality}."
    return next(words for most, words in _CLASSES if parameters <= most) if parameters else ""


def abilities_on_hub(repository: str, traits: Traits) -> tuple[Ability, ...]:
    starter = starter_named(repository)
    return starter.abilities if starter else abilities_of(traits.template, traits.has_projector)


def format_parameters(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f}B".replace(".0B", "B")
    return f"{count / 1e6:.0f}M" if count >= 1e6 else f"{count / 1e3:.0f}K"
