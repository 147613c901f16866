"""The real engine inside the test's own process, for tests that patch it or must stop it at an exact token."""

from concurrent.futures import ThreadPoolExecutor

from desktopchat.core.pipe import Limits, Work
from desktopchat.core.stopping import StopFlag
from desktopchat.engine.engine import Engine


class InProcessBackend:
    def __init__(self, cache, on_end):
        self._thread = ThreadPoolExecutor(1)
        self._engine = Engine(cache, Limits(0, 0))
        self._keeps_reading = True
        self.is_alive = True

    @property
    def cached_bytes(self):
        return self._engine.cached_bytes

    def run(self, work, request, emit, stop):
        self._keeps_reading = True
        self._thread.submit(self._engine.run, work, request, emit, stop, lambda: self._keeps_reading).result()

    def wait_until_free(self, stop):
        pass

    def set_limits(self, limits):
        self._thread.submit(self._engine.set_limits, limits)

    def stop_reading_ahead(self):
        self._keeps_reading = False

    def close(self, seconds):
        if self.is_alive:
            self.is_alive = False
            self.run(Work.UNLOAD, None, None, StopFlag())
            self._thread.shutdown()
