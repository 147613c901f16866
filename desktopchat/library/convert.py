"""Converts SmolLM2-style safetensors to GGUF. Anything that this was not tested on is refused by name."""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from desktopchat.core.errors import AppError
from desktopchat.core.files import read_text, replacing, safe_file_name
from desktopchat.core.stopping import StopFlag
from desktopchat.library.claims import claim

_SMOLLM_PRE_TOKENIZER = [
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
]
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_MAX_INDEX_BYTES = 100_000_000
_Q8_BLOCK = 32


class _Tensor(NamedTuple):
    name: str
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


def check_supported(folder: Path) -> None:
    """Needs only the small files, so a download can be refused before its weights."""
    config, tokenizer = _json(folder / "config.json"), _json(folder / "tokenizer.json")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope_type = rope.get("rope_type") or rope.get("type") or "default"
    pre_tokenizer = tokenizer.get("pre_tokenizer") or {}
    steps = pre_tokenizer.get("pretokenizers") or [pre_tokenizer]
    model = tokenizer.get("model") or {}
    architecture = ", ".join(config.get("architectures") or ["(none)"])
    tokenizer_name = f"{model.get('type', 'untyped')} with {' + '.join(str(step.get('type')) for step in steps)}"
    untested = {
        f"the architecture {architecture}": architecture != "LlamaForCausalLM",
        f"the rope scaling {rope_type}": rope_type != "default",
        f"the tokenizer {tokenizer_name}": model.get("type") != "BPE"
        or steps != _SMOLLM_PRE_TOKENIZER
        or bool(tokenizer.get("normalizer") or model.get("ignore_merges") or model.get("byte_fallback")),
        "a tokenizer that adds tokens of its own": (tokenizer.get("post_processor") or {}).get("type")
        not in (None, "ByteLevel"),
        f"the activation {config.get('hidden_act')}": config.get("hidden_act", "silu") != "silu",
        **{
            f"the setting {key}": bool(config.get(key))
            for key in ("attention_bias", "mlp_bias", "rope_interleaved", "quantization_config")
        },
    }
    if what := next((what for what, applies in untested.items() if applies), None):
        raise AppError(f"The converter is not tested on {what}: use a GGUF version of this model.")


def convert(folder: Path, target: Path, name: str, progress: Callable[[float], None], stop: StopFlag) -> None:
    try:
        check_supported(folder)
        with replacing(target) as temporary:
            writer = gguf.GGUFWriter(temporary, "llama")
            try:
                _write(writer, folder, name, progress, stop)
            finally:
                writer.close()
    except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
        raise AppError(f"The model files in {folder} are damaged or incomplete ({error!r}).") from error


def convert_folder(folder: Path, models: Path, progress: Callable[[float], None], stop: StopFlag) -> Path:
    """Converts a local model into the models folder, beside any earlier conversion of it."""
    name = safe_file_name(folder.absolute().name)
    targets = (models / f"{name}{f'-{number}' if number > 1 else ''}-Q8_0.gguf" for number in itertools.count(1))
    with claim(models, name):
        convert(folder, target := next(path for path in targets if not path.exists()), name, progress, stop)
    return target


def _json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise AppError(f"This is not a model that can be converted: it has no {path.name}.")
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise AppError(f"{path.name} is not valid JSON: {error}.") from error


def _write(writer: gguf.GGUFWriter, folder: Path, name: str, progress: Callable[[float], None], stop: StopFlag) -> None:
    config = _json(folder / "config.json")
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads", heads)
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, folder, config)

    tensors = list(_tensors(folder, config["num_hidden_layers"]))
    for tensor in tensors:
        block, block_bytes = gguf.GGML_QUANT_SIZES[_type_for(tensor)]
        size = math.prod(tensor.shape) // block * block_bytes
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, _type_for(tensor))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for done, tensor in enumerate(tensors):
        stop.check()
        progress(done / len(tensors))
        values = _values(tensor)
        if tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
            # Rotary pairs are half a head apart in transformers, and adjacent in ggml.
            values = values.reshape(-1, 2, head_size // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.write_tensor_data(gguf.quantize(values, _type_for(tensor)))


def _type_for(tensor: _Tensor) -> gguf.GGMLQuantizationType:
    is_matrix = len(tensor.shape) == 2 and tensor.shape[1] % _Q8_BLOCK == 0
    return gguf.GGMLQuantizationType.Q8_0 if is_matrix else gguf.GGMLQuantizationType.F32


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer, settings = _json(folder / "tokenizer.json"), _json(folder / "tokenizer_config.json")
    tokens = [f"[PAD{index}]" for index in range(config["vocab_size"])]
    types = [gguf.TokenType.UNUSED] * len(tokens)
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], types[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        types[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    for key, add in (("bos_token", writer.add_bos_token_id), ("eos_token", writer.add_eos_token_id)):
        if token := settings.get(key):
            add(tokens.index(token if isinstance(token, str) else token["content"]))
    writer.add_add_bos_token(False)
    template_file = folder / "chat_template.jinja"
    template = read_text(template_file) if template_file.is_file() else settings.get("chat_template")
    if template:
        writer.add_chat_template(template)


def _tensors(folder: Path, layers: int) -> Iterator[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise AppError("This is not a model that can be converted: it has no model.safetensors.")
    for path in files:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            index = json.loads(file.read(min(length, _MAX_INDEX_BYTES)))
        index.pop("__metadata__", None)
        for source_name, entry in index.items():
            name = names.get_name(source_name, try_suffixes=(".weight",))
            if name is None or entry["dtype"] not in _STORED_AS:
                raise AppError(f"The converter is not tested on the tensor {source_name} ({entry['dtype']}).")
            yield _Tensor(name, path, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))


def _values(tensor: _Tensor) -> NDArray[np.float32]:
    stored = np.memmap(tensor.file, _STORED_AS[tensor.dtype], "r", tensor.offset, tensor.shape)
    if tensor.dtype == "BF16":
        # bfloat16 is the upper half of a float32.
        return np.array(np.left_shift(stored, 16, dtype=np.uint32).view(np.float32))
    return np.array(stored, np.float32)
