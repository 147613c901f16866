"""Estimates a model's memory, and chooses the GPU layers and context length that fit."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from desktopchat.core.machine import Footprint, Machine
from desktopchat.core.settings import Hardware
from desktopchat.library.model_file import ModelFile

_AUTO_CONTEXTS = (16384, 8192, 4096, 2048)
# Below this, Auto gives up GPU layers rather than more context.
_SHORTEST_FOR_GPU = 4096
_GPU_MARGIN = 600_000_000
# A share of all RAM, not of what is free: the context length then stays the same, and saved contexts stay valid.
_RAM_SHARE = 0.75
_KV_SHARE = {"f16": 1, "q8_0": 34 / 64, "q4_0": 18 / 64}


class Fit(StrEnum):
    GPU = "Fits the GPU"
    RAM = "Fits in RAM"
    NONE = "Too large"


@dataclass(frozen=True)
class Need:
    weights: int = 0
    kv_cache: int = 0
    compute: int = 0

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.compute


@dataclass(frozen=True)
class Plan:
    gpu_layers: int
    context: int
    gpu: Need
    ram: Need


def layer_count(model: ModelFile) -> int:
    """The repeating layers and the output layer."""
    return len(model.layer_bytes) + 1


def gpu_room(machine: Machine, device: str | None = None) -> int:
    return sum(max(gpu.free - _GPU_MARGIN, 0) for gpu in machine.usable_gpus(device))


def ram_room(machine: Machine) -> int:
    return int(machine.ram * _RAM_SHARE)


def fit_of_download(size: int, machine: Machine) -> Fit:
    """From the size alone, with an allowance for a context of a few thousand tokens."""
    needed = size * 1.1 + 500_000_000
    if needed <= gpu_room(machine):
        return Fit.GPU
    return Fit.RAM if needed <= ram_room(machine) else Fit.NONE


def estimate(model: ModelFile, footprint: Footprint, hardware: Hardware, gpu_layers: int, context: int) -> Plan:
    state = int(_interpolate(footprint.contexts, footprint.state, context) * _KV_SHARE[hardware.kv_type])
    computes = footprint.compute_without_flash if hardware.flash_attention is False else footprint.compute
    compute = _interpolate(footprint.contexts, computes, context)
    weights = sum(model.layer_bytes) + model.input_bytes + model.output_bytes
    if not gpu_layers:
        return Plan(0, context, Need(), Need(weights, state, compute))
    # The output layer goes first, then the repeating layers from the last. The input layer never does.
    first = layer_count(model) - gpu_layers
    moved = sum(model.layer_bytes[first:]) + model.output_bytes
    moved -= sum(model.expert_bytes[first:]) if hardware.experts_on_cpu else 0
    copied = model.input_bytes if model.output_is_input else 0
    gpu_state = state * (gpu_layers - 1) // len(model.layer_bytes)
    return Plan(
        gpu_layers,
        context,
        Need(moved + copied, gpu_state, compute),
        Need(weights - moved, state - gpu_state, compute // 2),
    )


def plan(model: ModelFile, footprint: Footprint, hardware: Hardware, machine: Machine) -> Plan:
    most = layer_count(model) if machine.gpus else 0
    if isinstance(hardware.gpu_layers, int):
        most = min(most, hardware.gpu_layers)
    layer_choices = range(most, -1, -1) if hardware.gpu_layers == "auto" else [most]
    contexts = [min(size, model.trained_context or size) for size in _AUTO_CONTEXTS]
    if hardware.context:
        contexts = [hardware.context]

    def fits_gpu(option: Plan) -> bool:
        return option.gpu.total <= gpu_room(machine, hardware.device)

    def best_for(context: int) -> Plan:
        options = [estimate(model, footprint, hardware, layers, context) for layers in layer_choices]
        return next(filter(fits_gpu, options), options[-1])

    options = [best_for(context) for context in contexts]
    fitting = [option for option in options if fits_gpu(option) and option.ram.total <= ram_room(machine)]
    roomy = [option for option in fitting if option.context >= _SHORTEST_FOR_GPU] or fitting
    return max(roomy, key=lambda option: (option.gpu_layers, option.context), default=options[-1])


def _interpolate(sizes: Sequence[int], values: Sequence[int], size: int) -> int:
    upper = min(max(bisect_left(sizes, size), 1), len(sizes) - 1)
    slope = (values[upper] - values[upper - 1]) / (sizes[upper] - sizes[upper - 1])
    return max(int(values[upper] + slope * (size - sizes[upper])), 0)
