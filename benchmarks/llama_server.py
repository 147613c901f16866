"""llama-server with its defaults, on loopback, and with as many threads as the app starts with."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

from desktopchat.engine.devices import default_threads

PROGRAM_HELP = "llama-server, built from the engine's source package"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Answer:
    # By the clock of `time.perf_counter`.
    sent_at: float
    first_token_at: float
    # Tokens a second, as the server counts them.
    reading: float
    writing: float

    @property
    def first_token(self):
        return self.first_token_at - self.sent_at


@dataclass
class Server:
    address: str

    def send(self, messages, text, max_tokens):
        """Adds the turn and its greedy reply to `messages`."""
        messages.append({"role": "user", "content": text})
        body = json.dumps({"messages": messages, "stream": True, "temperature": 0, "max_tokens": max_tokens})
        began, first, reply = time.perf_counter(), None, ""
        with _OPENER.open(f"{self.address}/v1/chat/completions", body.encode()) as response:
            for event in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
                if piece := event["choices"][0]["delta"].get("content"):
                    first, reply = first or time.perf_counter(), reply + piece
        messages.append({"role": "assistant", "content": reply})
        return Answer(
            began,
            first or time.perf_counter(),
            event["timings"]["prompt_per_second"],
            event["timings"]["predicted_per_second"],
        )


@contextmanager
def llama_server(program, model, *options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", str(port), "--threads", str(default_threads())]
    with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server = Server(f"http://127.0.0.1:{port}")
            while not _is_ready(server):
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.01)
            yield server
        finally:
            process.terminate()


def _is_ready(server):
    try:
        _OPENER.open(f"{server.address}/health").close()
    except (urllib.error.URLError, ConnectionError):
        return False
    return True
