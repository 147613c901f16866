"""Renders untrusted templates in a child process, which can be ended whatever it is doing."""

import contextlib
import json
import re
import subprocess
from typing import Any

from desktopchat.core.children import ending_past, start_child
from desktopchat.core.errors import TemplateError
from desktopchat.core.files import valid_unicode

MAX_TEMPLATE_CHARACTERS = 500_000
MEMORY_BYTES = 2 << 30
TOO_LARGE = "it needs too much memory"
SECONDS = 1.2
_SECONDS_PER_MESSAGE = 0.005


class Sandbox:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        """Returns at once, so the child can start up while a model loads."""
        if self._child is None or self._child.poll() is not None:
            self.close()
            self._child = start_child("desktopchat.prompt.render_child")
        return self._child

    def render(self, source: str, variables: dict[str, Any]) -> str:
        if len(source) > MAX_TEMPLATE_CHARACTERS:
            raise TemplateError(f"it is longer than {MAX_TEMPLATE_CHARACTERS:,} characters", runaway=True)
        child = self.start()
        assert child.stdin and child.stdout
        seconds = SECONDS + _SECONDS_PER_MESSAGE * len(variables["messages"])
        child.stdin.write(json.dumps({"source": source, "variables": variables, "seconds": seconds}).encode() + b"\n")
        child.stdin.flush()
        with ending_past(MEMORY_BYTES, child) as is_too_large:
            line_map, answer = child.stdout.readline(), child.stdout.readline()
        if is_too_large.is_set():
            self.close()
            raise TemplateError(TOO_LARGE, runaway=True)
        if not answer.startswith(b"{"):
            dump = answer + child.stdout.read()
            self.close()
            reason = "it did not finish in time" if answer else "it crashed its sandbox"
            raise TemplateError(reason, _line_in_dump(line_map, dump), runaway=True)
        result = json.loads(answer)
        if "error" in result:
            raise TemplateError(" ".join(valid_unicode(result["error"]).split()), result["line"])
        return str(result["text"])

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            with contextlib.suppress(OSError), child:
                pass


def _line_in_dump(line_map: bytes, dump: bytes) -> int | None:
    if not (frame := re.search(rb'File "<template>", line (\d+)', dump)):
        return None
    lines: list[int] = [line for line, code_line in json.loads(line_map) if code_line <= int(frame[1])]
    return lines[-1] if lines else 1
