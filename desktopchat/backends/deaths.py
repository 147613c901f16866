"""Says why the engine's process ended."""

import signal
import sys

from desktopchat.core.children import WINDOWS_ABORT, WINDOWS_ACCESS_VIOLATION
from desktopchat.core.errors import LACK_OF_MEMORY, EngineDied

_WINDOWS_OUT_OF_MEMORY = (0xC0000017, 0xC000012D)
_WINDOWS_CRASHES = {
    WINDOWS_ABORT: "abort",
    WINDOWS_ACCESS_VIOLATION: "access violation",
    0xC0000006: "a file could not be read",
    0xC000001D: "an instruction that this processor lacks",
    0xC00000FD: "stack overflow",
    0xC0000409: "abort",
    0xE06D7363: "uncaught exception",
}


def explain_death(code: int, last_words: str) -> EngineDied:
    if reason := " ".join(last_words.split(": ", 1)[-1].split())[:200].rstrip("."):
        if LACK_OF_MEMORY.search(reason):
            return EngineDied(f"The engine ran out of memory ({reason}).")
        return EngineDied(f"The engine crashed ({reason}).", complaint=reason)
    if sys.platform == "win32":
        # A crash leaves a status with its top bit set, and an abort 3. Any other code is from whoever ended it.
        if code in _WINDOWS_OUT_OF_MEMORY:
            return EngineDied("The engine ran out of memory.")
        if code == WINDOWS_ABORT or 1 << 31 <= code < 0xFFFFFFFF:
            return EngineDied(f"The engine crashed ({_WINDOWS_CRASHES.get(code, f'code 0x{code:X}')}).")
        return EngineDied(f"The engine was ended (exit code {code}).")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"exit code {code}"
    if name == "SIGKILL":
        return EngineDied("The engine was killed, perhaps by the system for want of memory.")
    return EngineDied(f"The engine {'was ended' if name == 'SIGTERM' else 'crashed'} ({name}).")
