"""Estimates a model's memory, and chooses the GPU layers and context length that fit."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from desktopchat.core.events import Loaded
from desktopchat.core.machine import Footprint, Machine
from desktopchat.core.settings import Hardware
from desktopchat.library.model_file import ModelFile

AUTO_CONTEXTS = (16384, 8192, 4096, 2048)
# Below this, Auto gives up GPU layers rather than more context.
_SHORTEST_FOR_GPU = 4096
_GPU_MARGIN = 600_000_000
# A share of all RAM, not of what is free: the context length then stays the same, and saved contexts stay valid.
_RAM_SHARE = 0.75
# Python, the vocabulary and the template's sandbox.
_HELPER_BYTES = 200_000_000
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


def rough_need(size: int) -> float:
    """From the size alone, with an allowance for a context of a few thousand tokens."""
    return size * 1.1 + 500_000_000


def fit_of_download(size: int, machine: Machine) -> Fit:
    needed = rough_need(size)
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
    contexts = [min(size, model.trained_context or size) for size in AUTO_CONTEXTS]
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


def taken_ram(models: Sequence[Loaded], machine: Machine | None) -> int:
    return sum(_ram_for(model.ram_bytes, model.gpu_bytes, machine) for model in models)


def without(machine: Machine, models: Sequence[Loaded]) -> Machine:
    """The machine as it would be with these models unloaded."""
    gpus, held = [], sum(model.gpu_bytes for model in models)
    for gpu in machine.gpus:
        # Metal counts only the asking process's use, and so has nothing to give back.
        freed = min(held, gpu.total - gpu.free)
        gpus.append(replace(gpu, free=gpu.free + freed))
        held -= freed
    return replace(machine, free_ram=machine.free_ram + taken_ram(models, machine), gpus=tuple(gpus))


def fits_beside(wanted: Plan, models: Sequence[Loaded], empty: Machine, hardware: Hardware) -> bool:
    """`empty` is the machine with nothing loaded."""
    ram = _ram_for(wanted.ram.total, wanted.gpu.total, empty) + taken_ram(models, empty)
    gpu = wanted.gpu.total and wanted.gpu.total + sum(model.gpu_bytes for model in models)
    return ram <= min(ram_room(empty), empty.free_ram) and gpu <= gpu_room(empty, hardware.device)


def _ram_for(ram_bytes: int, gpu_bytes: int, machine: Machine | None) -> int:
    gpus = machine.usable_gpus() if machine else []
    shares_ram = any(gpu.integrated or gpu.backend in ("MTL", "Metal") for gpu in gpus)
    return _HELPER_BYTES + ram_bytes + gpu_bytes * shares_ram


def _interpolate(sizes: Sequence[int], values: Sequence[int], size: int) -> int:
    upper = min(max(bisect_left(sizes, size), 1), len(sizes) - 1)
    slope = (values[upper] - values[upper - 1]) / (sizes[upper] - sizes[upper - 1])
    return max(int(values[upper] + slope * (size - sizes[upper])), 0)
