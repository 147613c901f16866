"""Puts a model on the hardware, asking for less each time that fails."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from desktopchat.core.errors import AppError, ModelError, OutOfMemory
from desktopchat.core.events import Emit, Loaded, Loading, Surveyed
from desktopchat.core.machine import Machine
from desktopchat.core.settings import Hardware
from desktopchat.core.stopping import StopFlag
from desktopchat.core.units import format_bytes
from desktopchat.engine import devices, native
from desktopchat.engine.context import Context
from desktopchat.engine.model import Model
from desktopchat.engine.weights import Weights
from desktopchat.library import placement
from desktopchat.library.model_file import ModelFile
from desktopchat.library.verdicts import Verdicts
from desktopchat.prompt.sandbox import Sandbox

_SHORTEST_RETRY = 1024


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    weights: Weights
    context: Context
    report: Loaded
    # Everything that a saved context depends on.
    cache_key: str

    def close(self) -> None:
        self.context.close()
        self.weights.close()


def load(
    path: str, file: ModelFile, hardware: Hardware, verdicts: Verdicts, sandbox: Sandbox, emit: Emit, stop: StopFlag
) -> LoadedModel:
    began = time.perf_counter()
    emit(Loading(0))
    if hardware.kv_type != "f16" and hardware.flash_attention is False:
        raise AppError("A quantised KV cache needs flash attention: turn that on, or use f16.")
    sandbox.start()
    if (footprint := verdicts.require_safe(file, stop).footprint) is None:
        raise ModelError(f"{Path(path).name} holds only a vocabulary, so it cannot chat.", "not-a-chat-model")
    machine = devices.survey()
    emit(Surveyed(machine, path, footprint))
    plan = placement.plan(file, footprint, hardware, machine)
    if (needed := plan.ram.kv_cache + plan.ram.compute) > machine.ram:
        # The system would grant it, and then kill the process for using it.
        raise OutOfMemory(
            f"A context of {plan.context:,} tokens needs {format_bytes(needed)} of memory, "
            f"but this machine has {format_bytes(machine.ram)}: choose a shorter one."
        )
    layers, size, failure = plan.gpu_layers, plan.context, ""
    while True:
        try:
            weights, context = _attempt(file, hardware, machine, layers, size, emit, stop)
            break
        except (ModelError, OutOfMemory) as error:
            failure = failure or str(error)
            if layers:
                layers = max(0, layers - max(1, plan.gpu_layers // 5))
            elif isinstance(error, OutOfMemory) and not hardware.context and size > _SHORTEST_RETRY:
                size //= 2
            else:
                raise
    note = f"{failure} It now runs with {layers} GPU layers and a context of {size:,}." if failure else ""
    lacks_gpu = not machine.gpus and hardware.gpu_layers not in ("auto", 0)
    if not machine.gpus:
        lead = f"0 layers are offloaded, not {hardware.gpu_layers}" if lacks_gpu else "Running on the CPU"
        note = f"{note} {lead}: {machine.no_gpu_reason}.".strip()
    gpu_bytes, ram_bytes = map(sum, zip(weights.log.buffers(), context.log.buffers(), strict=True))
    model = Model(file, weights, sandbox, context.size)
    report = Loaded(
        path=path,
        hardware=hardware,
        backend=machine.usable_gpus(hardware.device)[0].backend if weights.gpu_layers else "CPU",
        gpu_layers=weights.gpu_layers,
        layers=placement.layer_count(file),
        context_size=context.size,
        sampling=file.sampling,
        note=note,
        fell_short=bool(failure) or lacks_gpu,
        gpu_bytes=gpu_bytes,
        ram_bytes=ram_bytes,
        seconds=time.perf_counter() - began,
    )
    settings = replace(hardware, gpu_layers=weights.gpu_layers, context=context.size, threads=None)
    return LoadedModel(model, weights, context, report, ascii((native.VERSION, file.identity, settings)))


def _attempt(
    file: ModelFile, hardware: Hardware, machine: Machine, layers: int, size: int, emit: Emit, stop: StopFlag
) -> tuple[Weights, Context]:
    shown = 0.0

    def keep_going(fraction: float) -> bool:
        nonlocal shown
        if fraction - shown >= 0.02:
            emit(Loading(shown := fraction))
        return not stop.is_set()

    stop.check()
    gpus = machine.usable_gpus(hardware.device) if layers else []
    weights = Weights(file, gpus, layers, hardware.experts_on_cpu, keep_going)
    try:
        stop.check()
        return weights, Context(weights, size, hardware)
    except BaseException:
        weights.close()
        raise
