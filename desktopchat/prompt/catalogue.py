"""The bundled templates, the user's edits of them, and a guess for a model that has none."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

from desktopchat.core.errors import AppError
from desktopchat.core.files import read_text
from desktopchat.core.settings import OWN_TEMPLATE, ModelSettings, Template
from desktopchat.paths import TEMPLATES

PLAIN = "plain"

# The first match wins, so a fine-tune's added markers come before its base model's.
_BY_MARKERS = {
    "phi-4": ("<|im_start|>", "<|im_sep|>"),
    "chatml": ("<|im_start|>", "<|im_end|>"),
    "llama-3": ("<|start_header_id|>", "<|eot_id|>"),
    "llama-4": ("<|header_start|>", "<|eot|>"),
    "gemma": ("<start_of_turn>", "<end_of_turn>"),
    "gemma-4": ("<|turn>", "<turn|>"),
    "harmony": ("<|start|>", "<|channel|>", "<|return|>"),
    "phi-3": ("<|user|>", "<|assistant|>", "<|end|>"),
    "mistral-v7": ("[INST]", "[SYSTEM_PROMPT]"),
    "mistral-v3": ("[INST]", "[/INST]"),
    "deepseek": ("<｜User｜>", "<｜Assistant｜>"),
    "command-r": ("<|START_OF_TURN_TOKEN|>", "<|CHATBOT_TOKEN|>"),
    "granite": ("<|start_of_role|>", "<|end_of_role|>"),
}
_BY_NAME = {
    "vicuna": r"vicuna|wizardlm",
    "alpaca": r"alpaca|wizardcoder|mythomax",
    "zephyr": r"zephyr|tinyllama.*chat",
    "mistral": r"mi[sx]tral.*instruct",
    "llama-2": r"llama.?2.*chat|codellama.*instruct",
}


class Guess(NamedTuple):
    template: str
    evidence: str


@cache
def bundled_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in TEMPLATES.glob("*.jinja")))


def bundled(name: str) -> Template:
    return Template(name, read_text(TEMPLATES / f"{name}.jinja"))


def labels(settings: ModelSettings) -> dict[str, str]:
    """Every template's name, with the way to show it."""
    known = {name: name for name in (OWN_TEMPLATE, *bundled_names())}
    return known | {each.name: each.name + " (edited)" * (each.name in known) for each in settings.custom_templates}


def find(name: str, settings: ModelSettings) -> Template | None:
    """None stands for the template in the model's file."""
    if custom := next((template for template in settings.custom_templates if template.name == name), None):
        return custom
    return bundled(name) if name in bundled_names() else None


def from_name_or_file(given: str, settings: ModelSettings) -> Template:
    known = {name.casefold(): name for name in labels(settings)}
    if template := find(known.get(given.casefold(), ""), settings):
        return template
    if not Path(given).is_file():
        raise AppError(f"There is no template or file called {given}; the templates are {', '.join(bundled_names())}.")
    return from_file(Path(given))


def from_file(path: Path) -> Template:
    if not (source := read_text(path)).strip():
        raise AppError(f"{path.name} is empty.")
    return Template(path.stem, source)


def guess(markers: Collection[str], model_name: str) -> Guess | None:
    for template, needed in _BY_MARKERS.items():
        if all(marker in markers for marker in needed):
            return Guess(template, "its vocabulary")
    for template, pattern in _BY_NAME.items():
        if re.search(pattern, model_name, re.IGNORECASE):
            return Guess(template, "its name")
    return None


def best_fit(markers: Collection[str], model_name: str) -> str:
    """A template that this vocabulary can at least spell."""
    if found := guess(markers, model_name):
        return found.template
    return "llama-2" if "<s>" in markers else "alpaca"
