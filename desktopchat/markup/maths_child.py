"""The process in which formulas are typeset: one JSON request a line in, one JSON answer a line out."""

import _thread
import faulthandler
import json
import math
import os
import signal
import sys
import threading
import time

from desktopchat.markup.typesetting import typeset

_IDLE_SECONDS = 120
_STUCK_SECONDS = 30
_TICK_SECONDS = 0.02


class _OutOfTime(BaseException):
    """Passes the handlers that take any error for a malformed formula."""


class _Clock:
    """Counts processor time, so that a busy machine does not make a sound formula look endless."""

    def __init__(self) -> None:
        self._deadline = math.inf
        self._is_running = threading.Event()
        signal.signal(signal.SIGINT, self._check)
        threading.Thread(target=self._tick, daemon=True).start()

    def start(self, seconds: float) -> None:
        self._deadline = time.process_time() + seconds
        self._is_running.set()
        # For one long operation, which no signal interrupts.
        faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)

    def stop(self) -> None:
        self._deadline = math.inf
        self._is_running.clear()
        faulthandler.cancel_dump_traceback_later()

    def _tick(self) -> None:
        while self._is_running.wait(_IDLE_SECONDS):
            time.sleep(_TICK_SECONDS)
            if time.process_time() > self._deadline:
                _thread.interrupt_main()
        os._exit(0)

    def _check(self, *_signal: object) -> None:
        if time.process_time() > self._deadline:
            self._deadline = math.inf
            raise _OutOfTime


def main() -> None:
    # Reads the font, which is no formula's fault.
    typeset("x", True)
    clock = _Clock()
    for line in sys.stdin.buffer:
        formula, inline, seconds = json.loads(line)
        answer: object
        try:
            clock.start(seconds)
            answer = typeset(formula, inline)
            clock.stop()
        except _OutOfTime:
            clock.stop()
            answer = "slow"
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
