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
    lm_studio = [os.environ.get("LMSTUDIO_HOME"), pointer, home / ".cache/lm-studio", home / ".lmstudio"]
    for root in map(Path, filter(None, lm_studio)):
        yield from (("LM Studio", folder) for folder in (root / "models", *_setting(root, "downloadsFolder")))
    yield from (("LM Studio", folder) for folder in _setting(_config("LM Studio"), "downloadsFolder"))
    for root in _jan_folders():
        yield from (("Jan", root / name) for name in ("llamacpp/models", "models"))
    yield from (("GPT4All", folder) for folder in _gpt4all_folders())
    for variable in ("LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        if folder := os.environ.get(variable):
            yield "Hugging Face cache", Path(folder)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    yield "Hugging Face cache", Path(os.environ.get("HF_HOME") or cache / "huggingface") / "hub"
    yield "llama.cpp", platformdirs.user_cache_path("llama.cpp", False, opinion=False)


def named_models() -> Iterator[tuple[str, str, Path]]:
    """Models that an app finds through a record of its own: the app, the model's name and its file."""
    for jan in _jan_folders():
        for record in jan.glob("llamacpp/models/**/model.yml"):
            if match := re.search(r"^model_path:\s*['\"]?(.+?)['\"]?\s*$", _text(record), re.MULTILINE):
                yield "Jan", record.parent.name, jan / match[1]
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


def _jan_folders() -> list[Path]:
    data = platformdirs.user_data_path("Jan", False, roaming=True)
    # Which of these holds the settings depends on the version that was installed first.
    homes = (_config("Jan"), data, data.with_name("jan.ai.app"))
    return list(dict.fromkeys([data / "data", *(moved for home in homes for moved in _setting(home, "data_folder"))]))


def _gpt4all_folders() -> Iterator[Path]:
    yield platformdirs.user_data_path("nomic.ai", False) / "GPT4All"
    # Qt keeps INI files in ~/.config on macOS too.
    for home in (_config("nomic.ai"), Path.home() / ".config/nomic.ai"):
        if match := re.search(r'^modelPath[ \t]*=[ \t]*"?(.+?)"?\s*$', _text(home / "GPT4All.ini"), re.MULTILINE):
            yield from _absolute(re.sub(r'\\([\\"])', r"\1", match[1]))


def _config(app: str) -> Path:
    return platformdirs.user_config_path(app, False, roaming=True)


def _setting(folder: Path, key: str) -> list[Path]:
    return _absolute(_json(folder / "settings.json").get(key))


def _absolute(value: object) -> list[Path]:
    """Anything else would have the folder that the app was started in searched."""
    return [Path(value)] if isinstance(value, str) and "\0" not in value and Path(value).is_absolute() else []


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
