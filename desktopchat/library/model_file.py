"""What a model file is, as far as its header tells."""

import re
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

from desktopchat.core.errors import ModelError, explain
from desktopchat.core.files import stamp_of
from desktopchat.core.settings import DEFAULT_SAMPLING, SAMPLING_RANGES, Sampling
from desktopchat.library.header import Array, Header, read_header
from desktopchat.paths import RESOURCES

SPLIT_NAME = re.compile(r"(?P<stem>.*)-(?P<index>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
_LAYER = re.compile(r"blk\.(\d{1,4})\.")
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_SAMPLING_KEYS = {"temperature": "temp", "repeat_penalty": "penalty_repeat"}
_EMBEDDER = "an embedding model"
_NOT_FOR_CHAT = {
    r"clip": "a vision projector",
    r".*bert.*|.*-embed(ding.*)?": _EMBEDDER,
    r"eagle3|dflash|.*-assistant": "a draft model for speculative decoding",
    r"t5|t5encoder": "an encoder model",
    r"whisper|wavtokenizer.*|.*tts|kokoro|zonos.*|tiny-voca|moshi": "a speech model",
    r"flux|sd[13x].*|wan|dream|llada.*|rnd1": "a diffusion model",
}
_FILE_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S",
    12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K",
    19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS", 23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL",
    26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M", 32: "BF16", 36: "TQ1_0",
    37: "TQ2_0", 38: "MXFP4",
}  # fmt: skip


@dataclass(frozen=True)
class ModelFile:
    # The first part, where the model is split.
    path: str
    # Changes whenever the file does.
    identity: str
    title: str
    architecture: str
    quantisation: str
    size: int
    parameters: int
    trained_context: int
    # Past this length the model scales its positions differently. 0 if it never does.
    unscaled_context: int
    template_source: str
    # Some files have a second template, for chats with tools.
    tool_template_source: str
    sampling: Sampling
    # Weight bytes by repeating layer, and how many of those are experts'.
    layer_bytes: tuple[int, ...]
    expert_bytes: tuple[int, ...]
    input_bytes: int
    output_bytes: int
    # Of the input, what also serves as the output, and so is copied to a GPU.
    tied_bytes: int
    # A head's size, and how many heads share a key. Usual values where the file does not say.
    head_size: int
    heads_a_key: int
    sliding_window: int
    width: int
    vocabulary_size: int
    vocabulary_sample: int
    adds_space_prefix: bool
    lacks_pre_tokenizer: bool
    # The pre-tokenizer that the file should have named, if that is certain.
    pre_tokenizer_repair: str

    @property
    def name(self) -> str:
        return self.title or "Ollama model" if self.is_ollama_blob else model_name(self.path)

    @property
    def is_ollama_blob(self) -> bool:
        return Path(self.path).name.startswith("sha256-")

    @property
    def has_weights(self) -> bool:
        return bool(self.layer_bytes)


def model_name(path: str) -> str:
    name = Path(path).name
    split = SPLIT_NAME.fullmatch(name)
    stem = split["stem"] if split else re.sub(r"\.gguf$", "", name, flags=re.IGNORECASE)
    # Jan calls every file model.gguf.
    return Path(path).parent.name if stem == "model" else stem


def parts_of(path: Path) -> list[Path]:
    split = SPLIT_NAME.fullmatch(path.name)
    if not split or not int(split["count"]):
        return [path]
    names = (f"{split['stem']}-{n:05}-of-{split['count']}{split['suffix']}" for n in range(1, int(split["count"]) + 1))
    return [path.with_name(name) for name in names]


def identity_of(path: Path) -> str:
    parts = parts_of(path)
    return " ".join([str(parts[0]), *map(stamp_of, parts)])


def describe(path: Path, for_embedding: bool = False) -> ModelFile:
    """Raises ModelError, with the finding's code, for a file that cannot chat, or else cannot embed."""
    if not path.is_file():
        reason = "is a folder, not a GGUF file" if path.is_dir() else "does not exist"
        raise ModelError(f"The model {path} {reason}.", "not-gguf")
    parts = parts_of(path)
    if missing := next((part for part in parts if not part.is_file()), None):
        raise ModelError(f"{missing.name}, a part of this model, is missing from its folder.", "missing-part")
    try:
        identity = identity_of(path)
        headers = [read_header(part) for part in parts]
        size = sum(part.stat().st_size for part in parts)
    except OSError as error:
        raise ModelError(explain(error)) from error
    header = headers[0]
    if (count := header.integer("split.count")) > len(parts):
        raise ModelError(
            f"{path.name} is one of {count} parts, and the others cannot be found by name.", "missing-part"
        )
    architecture = header.text("general.architecture")
    kind = _other_purpose(header, architecture)
    if for_embedding and kind != _EMBEDDER:
        raise ModelError(f"{path.name} is {kind or 'a chat model'}, not {_EMBEDDER}.", "not-an-embedding-model")
    if kind and not for_embedding:
        raise ModelError(f"{path.name} is {kind}, which cannot chat.", "not-a-chat-model")
    if architecture not in known_architectures():
        message = f"{path.name} has the architecture “{architecture[:60]}”, which this version cannot run."
        raise ModelError(message, "unknown-architecture")
    tensors = {name: size for part in headers for name, size in part.tensor_bytes.items()}
    layers, experts = _bytes_by_layer(tensors)
    input_bytes = sum(size for name, size in tensors.items() if "token_embd" in name)
    tokenizer = header.text("tokenizer.ggml.model")
    lacks_pre_tokenizer = tokenizer == "gpt2" and not header.text("tokenizer.ggml.pre")
    heads, key_heads = (header.integer(f"{architecture}.attention.head_count{each}") for each in ("", "_kv"))
    width, vocabulary = header.integer(f"{architecture}.embedding_length"), header.values["tokenizer.ggml.tokens"]
    return ModelFile(
        path=str(parts[0]),
        identity=identity,
        title=header.text("general.name")[:200],
        architecture=architecture,
        quantisation=_FILE_TYPES.get(header.values.get("general.file_type", -1), ""),
        size=size,
        parameters=sum(part.parameters for part in headers),
        trained_context=max(header.integer(f"{architecture}.context_length"), 0),
        unscaled_context=header.integer(f"{architecture}.rope.scaling.original_context_length")
        * any("rope_factors_long" in name for name in tensors),
        template_source=header.text("tokenizer.chat_template") or header.text("tokenizer.chat_template.default"),
        tool_template_source=header.text("tokenizer.chat_template.tool_use"),
        sampling=_recommended_sampling(header),
        layer_bytes=layers,
        expert_bytes=experts,
        input_bytes=input_bytes,
        output_bytes=sum(tensors.values()) - sum(layers) - input_bytes,
        tied_bytes=0 if "output.weight" in tensors else tensors.get("token_embd.weight", 0),
        head_size=max(header.integer(f"{architecture}.attention.key_length") or (width // heads if heads else 128), 16),
        heads_a_key=max(heads // key_heads if key_heads else 4, 1),
        sliding_window=header.integer(f"{architecture}.attention.sliding_window"),
        width=width,
        vocabulary_size=vocabulary.length,
        vocabulary_sample=vocabulary.sample,
        adds_space_prefix=bool(header.values.get("tokenizer.ggml.add_space_prefix", tokenizer == "llama")),
        lacks_pre_tokenizer=lacks_pre_tokenizer,
        pre_tokenizer_repair=_known_pre_tokenizer(header, architecture) if lacks_pre_tokenizer else "",
    )


def is_embedding_model(path: Path) -> bool:
    try:
        return describe(path, for_embedding=True).has_weights
    except ModelError:
        return False


@cache
def known_architectures() -> frozenset[str]:
    """The engine has no call that lists them."""
    return frozenset((RESOURCES / "architectures.txt").read_text("ascii").split())


def purpose_of(architecture: str) -> str:
    """Empty unless it is known to be something other than chat."""
    return next((kind for pattern, kind in _NOT_FOR_CHAT.items() if re.fullmatch(pattern, architecture[:100])), "")


def _other_purpose(header: Header, architecture: str) -> str:
    if header.text("general.type") == "adapter":
        return "a LoRA adapter"
    if kind := purpose_of(architecture):
        return kind
    if (
        header.integer(f"{architecture}.pooling_type") > 0
        or header.values.get(f"{architecture}.attention.causal") is False
    ):
        return _EMBEDDER
    return "" if isinstance(header.values.get("tokenizer.ggml.tokens"), Array) else "a file with no vocabulary"


def _bytes_by_layer(tensors: dict[str, int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    located = [(int(match[1]), name, size) for name, size in tensors.items() if (match := _LAYER.match(name))]
    count = max((layer + 1 for layer, _, _ in located), default=0)
    layers, experts = [0] * count, [0] * count
    for layer, name, size in located:
        layers[layer] += size
        experts[layer] += size if re.search(EXPERT_TENSORS, name) else 0
    return tuple(layers), tuple(experts)


def _recommended_sampling(header: Header) -> Sampling:
    found = {}
    for field in fields(Sampling):
        value = header.values.get(f"general.sampling.{_SAMPLING_KEYS.get(field.name, field.name)}")
        low, high = SAMPLING_RANGES[field.name]
        if (
            getattr(DEFAULT_SAMPLING, field.name) is not None
            and isinstance(value, int | float)
            and low <= value <= high
        ):
            found[field.name] = int(value) if field.name == "top_k" else round(float(value), 4)
    return Sampling(**found).over(DEFAULT_SAMPLING)  # type: ignore[arg-type]


def _known_pre_tokenizer(header: Header, architecture: str) -> str:
    if architecture == "llama" and header.integer("tokenizer.ggml.bos_token_id") == 128000:
        return "llama-bpe"
    return {"qwen2": "qwen2", "qwen2moe": "qwen2", "gptneox": "olmo", "gpt2": "gpt-2"}.get(architecture, "")
