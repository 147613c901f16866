"""A random SmolLM2-shaped repository, small enough to convert in a moment."""

import json

import numpy as np
from gguf.vocab import bytes_to_unicode

from desktopchat.prompt import catalogue

_WIDTH = 64


def tiny_repository(config=None, tokenizer=None):
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*specials, *bytes_to_unicode().values(), "Hi"]
    layer = {f"self_attn.{name}_proj": (_WIDTH, _WIDTH) for name in "qkvo"}
    layer |= {f"mlp.{name}_proj": (_WIDTH, _WIDTH) for name in ("gate", "up", "down")}
    layer |= {"input_layernorm": (_WIDTH,), "post_attention_layernorm": (_WIDTH,)}
    shapes = {"embed_tokens": (len(tokens), _WIDTH), "norm": (_WIDTH,)} | {f"layers.0.{k}": v for k, v in layer.items()}
    index, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(len(data)).normal(0, 0.2, shape).astype("<f2").tobytes()
        index[f"model.{name}.weight"] = {
            "dtype": "F16",
            "shape": shape,
            "data_offsets": [len(data), len(data) + len(values)],
        }
        data += values
    steps = [
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    ]
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"], "hidden_size": _WIDTH, "intermediate_size": _WIDTH,
            "num_attention_heads": 1, "num_hidden_layers": 1, "max_position_embeddings": 512, "rms_norm_eps": 1e-5,
            "rope_theta": 10000, "vocab_size": len(tokens),
        } | (config or {}),
        "tokenizer.json": {
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "added_tokens": [{"id": id, "content": text, "special": True} for id, text in enumerate(specials)],
            "model": {"type": "BPE", "vocab": {text: id for id, text in enumerate(tokens)}, "merges": ["H i"]},
        } | (tokenizer or {}),
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "chat_template": catalogue.bundled("chatml").source},
    }  # fmt: skip
    header = json.dumps(index).encode()
    weights = len(header).to_bytes(8, "little") + header + data
    return {name: json.dumps(value).encode() for name, value in files.items()} | {"model.safetensors": weights}
