"""Where other apps keep their models. They are only ever read."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

_OLLAMA_MODEL_LAYER = "application/vnd.ollama.image.model"


def model_folders() -> Iterator[tuple[str, Path]]:
    """Each app's name, with a folder to search for GGUF files."""
    home = Path.home()
    pointer = _text(home / ".lmstudio-home-pointer").strip()
    for root in (os.environ.get("LMSTUDIO_HOME"), pointer, home / ".cache/lm-studio", home / ".lmstudio"):
        if root:
            yield "LM Studio", Path(root) / "models"
    settings = platformdirs.user_config_path("LM Studio", False, roaming=True) / "settings.json"
    if isinstance(moved := _json(settings).get("downloadsFolder"), str) and moved:
        yield "LM Studio", Path(moved)
    yield "Jan", _jan() / "llamacpp" / "models"
    yield "GPT4All", platformdirs.user_data_path("nomic.ai", False) / "GPT4All"
    for variable in ("LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        if folder := os.environ.get(variable):
            yield "Hugging Face cache", Path(folder)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    yield "Hugging Face cache", Path(os.environ.get("HF_HOME") or cache / "huggingface") / "hub"
    yield "llama.cpp", platformdirs.user_cache_path("llama.cpp", False, opinion=False)


def named_models() -> Iterator[tuple[str, str, Path]]:
    """Models that an app finds through a record of its own: the app, the model's name and its file."""
    for record in _jan().glob("llamacpp/models/**/model.yml"):
        if match := re.search(r"^model_path:\s*['\"]?(.+?)['\"]?\s*$", _text(record), re.MULTILINE):
            yield "Jan", record.parent.name, _jan() / match[1]
    system = ["/usr/share/ollama/.ollama/models"] if sys.platform == "linux" else []
    for root in map(
        Path, filter(None, [os.environ.get("OLLAMA_MODELS"), str(Path.home() / ".ollama/models"), *system])
    ):
        with contextlib.suppress(OSError):
            yield from _ollama_models(root)


def _ollama_models(root: Path) -> Iterator[tuple[str, str, Path]]:
    for manifest in sorted(root.glob("manifests/*/*/*/*")):
        with contextlib.suppress(KeyError, TypeError):
            for layer in _json(manifest)["layers"]:
                if layer["mediaType"] == _OLLAMA_MODEL_LAYER and re.fullmatch(r"sha256:\w+", layer["digest"]):
                    blob = root / "blobs" / layer["digest"].replace(":", "-")
                    yield "Ollama", f"{manifest.parent.name}:{manifest.name}", blob


def _jan() -> Path:
    return platformdirs.user_data_path("Jan", False, roaming=True) / "data"


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError):
        return ""


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_text(path)))
    except (ValueError, TypeError):
        return {}
