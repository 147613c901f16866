"""The choices behind Auto for flash attention and threads, and the words that explain them."""

from pathlib import Path

from desktopchat.core.machine import SHORT_STEP, Footprint, Machine
from desktopchat.core.settings import Hardware
from desktopchat.core.units import counted
from desktopchat.engine import attention, native
from desktopchat.engine.devices import default_threads, usable_cpus
from desktopchat.engine.threads import Threads, TunedThreads
from desktopchat.engine.tuning import TuningFile
from desktopchat.library import placement
from desktopchat.library.model_file import ModelFile

# Without flash attention a token comes out the same on any number of threads, so a near tie goes to that.
_CLEAR_WIN = 0.95
# Changing the way of attending means a new context, and loading the chat into it. These err on the slow side.
_SECONDS_TO_OPEN, _SECONDS_A_BYTE_OPENED, _SECONDS_A_BYTE_LOADED = 0.05, 0.3e-9, 1.5e-9


class Speed:
    def __init__(
        self, cache: Path, file: ModelFile, footprint: Footprint, hardware: Hardware, machine: Machine, gpu_layers: int
    ) -> None:
        self._file, self._footprint, self._hardware, self._gpu_layers = file, footprint, hardware, gpu_layers
        self.is_on_gpu = gpu_layers >= placement.layer_count(file) and not hardware.experts_on_cpu
        gpus = [gpu.description for gpu in machine.usable_gpus(hardware.device) if gpu_layers]
        machine_is = (native.VERSION, machine.engine, machine.ram, usable_cpus(), gpus)
        self._kept = TuningFile(cache, machine_is, file.identity, self.is_on_gpu, hardware.kv_type)
        self.tuning = tuning = self._kept.tuning
        self.threads = Threads(hardware.threads or default_threads())
        if not (hardware.threads or self.is_on_gpu):
            self.threads = TunedThreads(default_threads(), tuning.writing_threads, tuning.reading_threads)
        self._attends = footprint.state[-1] > footprint.state[0] or bool(file.sliding_window)
        # None leaves it to the engine, which uses it wherever it can.
        self.flash_for_writing = self.flash_for_reading = hardware.flash_attention
        self._reading_gain = 0.0
        if hardware.flash_attention is None and hardware.kv_type == "f16" and self._attends and not gpu_layers:
            self._compare_attention()

    def gains_by_switching(self, start: int, end: int, context_size: int) -> bool:
        """Whether reading from `start` to `end` is long enough to be done in the other way. Chance has no say in it."""
        behind, filled, whole = map(self.used_bytes, ((start + end) // 2, end, context_size))
        gain = (end - start) * behind * self._reading_gain / (self._hardware.threads or default_threads())
        switch = _SECONDS_TO_OPEN + whole * _SECONDS_A_BYTE_OPENED + filled * _SECONDS_A_BYTE_LOADED
        return gain > 2 * switch

    def used_bytes(self, tokens: int) -> int:
        """A sliding window is allocated whole, but fills token by token."""
        measured = max(tokens, self._footprint.contexts[0])
        return placement.state_bytes(self._footprint, measured, self._hardware.kv_type) * tokens // measured

    def remember(self) -> None:
        if isinstance(threads := self.threads, TunedThreads):
            self.tuning.writing_threads = threads.writing.quiet_count * threads.writing.is_tested
            self.tuning.reading_threads = threads.reading.quiet_count * threads.reading.is_tested
        self._kept.save()

    def explain_threads(self) -> str:
        if self._hardware.threads:
            return ""
        writing, reading = self.threads.current(1), self.threads.current(SHORT_STEP)
        if not isinstance(threads := self.threads, TunedThreads):
            return f"{counted(writing, 'thread')}. The GPU does the work."
        chosen = f"{counted(writing, 'thread')} for writing and {reading} for reading"
        if threads.is_busy:
            return f"{chosen}, while other programs use the processor."
        if threads.writing.is_tested:
            return f"{chosen}: the fastest that were tried here."
        return f"{chosen}: one for each fast core, until others have been tried."

    def explain_flash(self) -> str:
        if self._hardware.flash_attention is not None:
            return ""
        if self._hardware.kv_type != "f16":
            return "On, since a quantised KV cache needs it."
        if self._gpu_layers:
            return "On wherever the GPU supports it."
        if not (self._attends and (on := self.tuning.with_flash) and (off := self.tuning.without_flash)):
            return "This model has no attention."
        writing = _verdict(self.flash_for_writing, on.writing, off.writing)
        if self.flash_for_reading == self.flash_for_writing:
            return f"{_word(self.flash_for_writing).capitalize()}: when timed here, attention was {writing} that way."
        reading = _verdict(self.flash_for_reading, on.reading, off.reading)
        return (
            f"{_word(self.flash_for_writing).capitalize()} for writing, {_word(self.flash_for_reading)} for reading "
            f"long texts: when timed here, attention was {writing} and {reading} that way."
        )

    def _compare_attention(self) -> None:
        tuning = self.tuning
        on = tuning.with_flash = tuning.with_flash or attention.measure(self._file, flash=True)
        off = tuning.without_flash = tuning.without_flash or attention.measure(self._file, flash=False)
        self.flash_for_writing = None if on.writing < off.writing * _CLEAR_WIN else False
        self.flash_for_reading = None if on.reading < off.reading * _CLEAR_WIN else False
        if self.flash_for_reading != self.flash_for_writing:
            self._reading_gain = abs(on.reading - off.reading)
        self._kept.save()


def _word(flash: bool | None) -> str:
    return "off" if flash is False else "on"


def _verdict(flash: bool | None, on: float, off: float) -> str:
    ratio = on / off if flash is False else off / on
    return f"{ratio:.1f}× as fast" if ratio >= 1 / _CLEAR_WIN else "about as fast"
