"""Puts a model on the hardware, asking for less each time that fails."""

import time
from contextlib import suppress

import psutil

from desktopchat.core.errors import AppError, EngineDied, ModelError, OutOfMemory
from desktopchat.core.events import Emit, Loaded, Loading, Request
from desktopchat.core.machine import Footprint, Machine
from desktopchat.core.pipe import Limits
from desktopchat.core.settings import Hardware
from desktopchat.core.stopping import StopFlag
from desktopchat.core.units import format_bytes
from desktopchat.engine import devices, native
from desktopchat.engine.context import Context
from desktopchat.engine.model import Model
from desktopchat.engine.weights import Weights
from desktopchat.library import placement
from desktopchat.library.model_file import ModelFile
from desktopchat.prompt.sandbox import Sandbox

_SHORTEST_RETRY = 1024


class LoadedModel:
    weights: Weights
    context: Context

    def __init__(
        self,
        request: Request,
        file: ModelFile,
        footprint: Footprint,
        limits: Limits,
        sandbox: Sandbox,
        emit: Emit,
        stop: StopFlag,
    ) -> None:
        began, hardware = time.perf_counter(), request.hardware
        if hardware.kv_type != "f16" and hardware.flash_attention is False:
            raise AppError("A quantised KV cache needs flash attention: turn that on, or use f16.")
        self._path, self._file, self._footprint, self._hardware = request.model, file, footprint, hardware
        self._machine, self._taken_gpu = devices.survey(), limits.taken_gpu
        self._shortfall = self._allocate(limits.most_gpu_layers, emit, stop)
        self._longest = self.context.size if hardware.context or self._shortfall else file.trained_context
        self.model = Model(file, self.weights, sandbox)
        self._seconds = time.perf_counter() - began
        self.report = self._describe()

    @property
    def fingerprint(self) -> str:
        """Everything that a saved context depends on. Where the model runs is no part of it."""
        is_rescaled = 0 < self._file.unscaled_context < self.context.size
        return ascii((native.VERSION, self._file.identity, self._hardware.kv_type, is_rescaled))

    def context_sizes(self, limits: Limits) -> list[int]:
        """The context's size, then those to which an automatic one has the memory to grow."""
        gpu_room = placement.gpu_room(self._machine, self._hardware.device) + self._taken_gpu - limits.taken_gpu
        ram_room = placement.ram_room(self._machine) - limits.taken_ram
        sizes = [self.context.size]
        while sizes[-1] < self._longest:
            plan = self._estimate(min(sizes[-1] * 2, self._longest))
            if plan.gpu.total > max(gpu_room, 0) or plan.ram.total > ram_room:
                break
            sizes.append(plan.context)
        return sizes

    def grow(self, size: int) -> None:
        """Keeps what has been computed. A size that proves too large is not offered again."""
        before, fingerprint, tokens = self.context.size, self.fingerprint, self.context.tokens
        more_ram = self._estimate(size).ram.total - self._estimate(before).ram.total
        if more_ram < psutil.virtual_memory().available:
            state = None
            with suppress(MemoryError):
                state = self.context.state.whole() if tokens else None
            # First, so that the two never need memory at once.
            self.context.close()
            self.context = self._open_first_of(size, before)
            if state is not None and self.fingerprint == fingerprint:
                try:
                    self.context.state.set_whole(state)
                    self.context.assume(tokens)
                except ValueError:
                    self.context.clear()
        if self.context.size < size:
            self._longest = max(self.context.size, size // 2)
        self.report = self._describe()

    def close(self) -> None:
        self.context.close()
        self.weights.close()

    def _estimate(self, size: int) -> placement.Plan:
        return placement.estimate(self._file, self._footprint, self._hardware, self.weights.gpu_layers, size)

    def _open_first_of(self, *sizes: int) -> Context:
        for size in sizes:
            with suppress(OutOfMemory):
                return Context(self.weights, size, self._hardware)
        raise EngineDied("The engine ran out of memory while it made its context longer.")

    def _allocate(self, most_layers: int | None, emit: Emit, stop: StopFlag) -> str:
        """Says why the model got less than was planned, if it did."""
        file, hardware, machine = self._file, self._hardware, self._machine
        plan = placement.plan(file, self._footprint, hardware, machine)
        if (needed := plan.ram.kv_cache + plan.ram.compute) > machine.ram:
            # The system would grant it, and then kill the process for using it.
            raise OutOfMemory(
                f"A context of {plan.context:,} tokens needs {format_bytes(needed)} of memory, "
                f"but this machine has {format_bytes(machine.ram)}: choose a shorter one."
            )
        layers, size, failure = plan.gpu_layers, plan.context, ""
        if most_layers is not None and most_layers < layers:
            layers, failure = most_layers, "The engine failed more than once on the GPU."
        while True:
            try:
                self.weights, self.context = _attempt(file, hardware, machine, layers, size, emit, stop)
                return failure and f"{failure} It now runs with {layers} GPU layers and a context of {size:,}."
            except (ModelError, OutOfMemory) as error:
                failure = failure or str(error)
                if layers:
                    layers = max(0, layers - max(1, plan.gpu_layers // 5))
                elif isinstance(error, OutOfMemory) and not hardware.context and size > _SHORTEST_RETRY:
                    size //= 2
                else:
                    raise

    def _describe(self) -> Loaded:
        hardware, machine, note, weights = self._hardware, self._machine, self._shortfall, self.weights
        lacks_gpu = not machine.gpus and hardware.gpu_layers not in ("auto", 0)
        if not machine.gpus:
            lead = f"0 layers are offloaded, not {hardware.gpu_layers}" if lacks_gpu else "Running on the CPU"
            note = f"{note} {lead}: {machine.no_gpu_reason}.".strip()
        gpu_bytes, ram_bytes = map(sum, zip(weights.log.buffers(), self.context.log.buffers(), strict=True))
        return Loaded(
            path=self._path,
            hardware=hardware,
            backend=machine.usable_gpus(hardware.device)[0].backend if weights.gpu_layers else "CPU",
            gpu_layers=weights.gpu_layers,
            layers=placement.layer_count(self._file),
            context_size=self.context.size,
            sampling=self._file.sampling,
            note=note,
            fell_short=bool(self._shortfall) or lacks_gpu,
            gpu_bytes=gpu_bytes,
            ram_bytes=ram_bytes,
            seconds=self._seconds,
        )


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
