"""Times the engine's two ways of attending, on this processor and in a model's own shape.

Which is faster differs between processors, and between reading and writing. Timing the operation alone takes a few
hundredths of a second, where timing the model would mean reading thousands of tokens twice.
"""

import time
from ctypes import CFUNCTYPE, Structure, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from desktopchat.engine.native import ggml
from desktopchat.engine.tuning import AttentionCosts
from desktopchat.library.model_file import ModelFile

_DEPTH = 1024
# The fewest tokens for which the engine uses its kernels for reading.
_BATCH = 64
_MOST_HEADS, _LARGEST_HEAD = 8, 256
_RUNS = 3
_F32, _F16, _CPU = 0, 1, 0
_ARENA_BYTES = 16 << 20


class _Arena(Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def measure(file: ModelFile, flash: bool) -> AttentionCosts:
    size, heads = min(file.head_size, _LARGEST_HEAD), min(file.heads_a_key, _MOST_HEADS)
    backend = ggml("ggml_backend_init_by_type", c_void_p, c_int, c_char_p)(_CPU, None)
    try:
        _use_one_thread(backend)
        writing, reading = (_time(backend, size, heads, tokens, flash) / tokens for tokens in (1, _BATCH))
    finally:
        ggml("ggml_backend_free", None, c_void_p)(backend)
    cache_bytes = _DEPTH * size * 2 * 2
    return AttentionCosts(writing / cache_bytes, reading / cache_bytes)


def _use_one_thread(backend: int) -> None:
    """More would wait for each other on a busy machine."""
    device = ggml("ggml_backend_get_device", c_void_p, c_void_p)(backend)
    registry = ggml("ggml_backend_dev_backend_reg", c_void_p, c_void_p)(device)
    find = ggml("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
    CFUNCTYPE(None, c_void_p, c_int)(find(registry, b"ggml_backend_set_n_threads"))(backend, 1)


def _time(backend: int, size: int, heads: int, tokens: int, flash: bool) -> float:
    memory = np.zeros(_ARENA_BYTES, np.uint8)
    arena = ggml("ggml_init", c_void_p, _Arena)(_Arena(len(memory), memory.ctypes.data, False))
    try:
        graph = ggml("ggml_new_graph", c_void_p, c_void_p)(arena)
        ggml("ggml_build_forward_expand", None, c_void_p, c_void_p)(graph, _attend(arena, size, heads, tokens, flash))
        compute, runs = ggml("ggml_backend_graph_compute", c_int, c_void_p, c_void_p), []
        for _ in range(_RUNS if tokens > 1 else _RUNS * 4):
            began = time.perf_counter()
            compute(backend, graph)
            runs.append(time.perf_counter() - began)
        return min(runs)
    finally:
        ggml("ggml_free", None, c_void_p)(arena)


def _attend(arena: int, size: int, heads: int, tokens: int, flash: bool) -> Any:
    """The operations that the engine builds for one layer, with one head of keys and values."""

    def tensor(kind: int, *shape: int) -> Any:
        return ggml("ggml_new_tensor_3d", c_void_p, c_void_p, c_int, *[c_int64] * 3)(arena, kind, *shape)

    permute = ggml("ggml_permute", c_void_p, c_void_p, c_void_p, *[c_int] * 4)
    queries, keys = permute(arena, tensor(_F32, size, heads, tokens), 0, 2, 1, 3), tensor(_F16, size, _DEPTH, 1)
    if flash:
        attend = ggml("ggml_flash_attn_ext", c_void_p, *[c_void_p] * 5, *[c_float] * 3)
        return attend(arena, queries, keys, tensor(_F16, size, _DEPTH, 1), tensor(_F16, _DEPTH, tokens, 1), 1, 0, 0)
    multiply = ggml("ggml_mul_mat", c_void_p, *[c_void_p] * 3)
    soften = ggml("ggml_soft_max_ext", c_void_p, *[c_void_p] * 3, c_float, c_float)
    weights = soften(arena, multiply(arena, keys, queries), tensor(_F32, _DEPTH, tokens, 1), 1, 0)
    return multiply(arena, tensor(_F16, _DEPTH, size, 1), weights)
