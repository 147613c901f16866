"""The process in which an unknown file is tried first, since llama.cpp aborts on some. Prints one verdict."""

import sys
from contextlib import closing
from pathlib import Path

import msgspec

from desktopchat.core.errors import AppError
from desktopchat.core.machine import Footprint
from desktopchat.core.settings import Hardware
from desktopchat.core.tokens import Place
from desktopchat.engine import native
from desktopchat.engine.context import Context, open_handle
from desktopchat.engine.native import llama
from desktopchat.engine.vocabulary import EngineVocabulary
from desktopchat.engine.weights import Weights
from desktopchat.library.model_file import ModelFile, describe
from desktopchat.library.verdicts import Verdict

_CONTEXTS = (1024, 4096, 16384)
# A larger model is only rehearsed without its weights, or its first load would take twice as long.
_LARGEST_RUN = 1_000_000_000


def _footprint(file: ModelFile) -> Footprint:
    def measure(size: int, hardware: Hardware) -> native.Log:
        handle, log = open_handle(weights, size, hardware)
        llama.llama_free(handle)
        return log

    with closing(Weights(file, no_alloc=True, load_mode=llama.LLAMA_LOAD_MODE_NONE)) as weights:
        _try_vocabulary(weights, file)
        usual = [measure(size, Hardware()) for size in _CONTEXTS]
        try:
            unfused = [measure(size, Hardware(flash_attention=False)) for size in _CONTEXTS]
        except AppError:
            unfused = usual
    compute, without_flash = (tuple(sum(log.buffers("compute")) for log in logs) for logs in (usual, unfused))
    return Footprint(_CONTEXTS, tuple(log.state_bytes() for log in usual), compute, without_flash)


def _try_vocabulary(weights: Weights, file: ModelFile) -> None:
    vocabulary = EngineVocabulary(weights.handle, file.adds_space_prefix)
    # A SentencePiece vocabulary that lacks a byte token aborts at the first text that needs it.
    every_byte = "".join(map(chr, [*range(0x800), *range(0x800, 0xD000, 0x800), *range(0xE000, 0x110000, 0x1000)]))
    for token in vocabulary.encode_text(every_byte, Place.START):
        vocabulary.spelling(token)


def _try(file: ModelFile) -> Footprint | None:
    if not file.has_weights:
        with closing(Weights(file, vocab_only=True)) as weights:
            _try_vocabulary(weights, file)
        return None
    footprint = _footprint(file)
    if file.size + footprint.state[0] + footprint.compute[0] <= _LARGEST_RUN:
        with closing(Weights(file)) as weights:
            Context(weights, 256, Hardware(threads=1)).close()
    return footprint


def main() -> None:
    path = Path(sys.argv[1])

    def report(verdict: Verdict) -> None:
        print(msgspec.json.encode(verdict).decode(), flush=True)

    def aborted(message: str) -> None:
        reason = " ".join(message.split(": ", 1)[-1].split())[:200]
        report(Verdict(f"{path.name} is damaged: it crashes the engine ({reason})."))

    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    native.start()
    native.on_abort(aborted)
    # From here on, a crash is the file's fault.
    print("ready", flush=True)
    try:
        report(Verdict(footprint=_try(describe(path))))
    except AppError as error:
        report(Verdict(str(error)))
    except (ValueError, OverflowError, MemoryError) as error:
        report(Verdict(f"{path.name} is damaged: its vocabulary cannot be read ({error})."))


if __name__ == "__main__":
    main()
