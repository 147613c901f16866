"""The process in which templates run: one JSON request a line in, two JSON lines out.

The first line maps the compiled code back to template lines. The second has the text or the error.
A template that overruns its time gets a traceback in its place, and the process ends.
"""

import faulthandler
import json
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from types import GeneratorType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from desktopchat.core.children import end_with_parent, limit_memory
from desktopchat.core.polling import polling
from desktopchat.prompt.sandbox import MEMORY_BYTES, SECONDS, TOO_LARGE

# Far below any real rate: a sound template must not be called broken because the machine is busy.
_COMPILED_CHARACTERS_A_SECOND = 3000
_OUTPUT_ALLOWANCE = 1_000_000
_STUCK_SECONDS = 1
# An escaped backslash, a surrogate pair, or a lone surrogate.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\u....|\\u(d[c-f]..)")


class _GenerationTag(Extension):
    """`{% generation %}` marks what to train on; in a prompt it stands for its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Environment(ImmutableSandboxedEnvironment):
    # Intercepted operators are never evaluated while compiling.
    intercepted_binops = frozenset({"*", "**"})

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # Each render has its own copy of the input, so a template that collects things in a list harms nothing.
        return (type(obj) is list and attr in ("append", "pop")) or super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> jinja2.Undefined:
        if attribute.startswith("_"):
            raise SecurityError(f"it reaches for Python internals ({attribute})")
        return super().unsafe_undefined(obj, attribute)


def _raise_exception(message: object) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def _format_now(pattern: str) -> str:
    """Templates are written on Linux, and ask for a number with no leading zero as only it and macOS understand."""
    if sys.platform == "win32":
        pattern = re.sub("%[%-]", lambda found: found[0].replace("-", "#"), pattern)
    return datetime.now().strftime(pattern)


def _to_json(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    text = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, default=_as_list, **options)
    return _with_disguises(text) if ensure_ascii else text


def _as_list(value: object) -> list[object]:
    if isinstance(value, GeneratorType):
        return list(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def _with_disguises(escaped: str) -> str:
    """The app hides markers behind lone surrogates, and could not reveal one that has been escaped."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], escaped)


class _Disguised(str):
    def __repr__(self) -> str:
        return _with_disguises(super().__repr__())


def _keeping_disguises(value: Any) -> Any:
    if isinstance(value, dict):
        return {_keeping_disguises(key): _keeping_disguises(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_keeping_disguises, value))
    return _Disguised(value) if isinstance(value, str) and not value.isascii() else value


@lru_cache(maxsize=16)
def _compile(source: str) -> jinja2.Template:
    environment = _Environment(
        trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[_GenerationTag, loopcontrols]
    )
    # Needing the context keeps Jinja from evaluating output while it compiles, outside the limit on rendering.
    environment.finalize = jinja2.pass_context(lambda _context, value: value)
    environment.filters["tojson"] = _to_json
    environment.filters["from_json"] = json.loads
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = _format_now
    with _time_limit(SECONDS + len(source) / _COMPILED_CHARACTERS_A_SECOND):
        return environment.from_string(source)


def _render(template: jinja2.Template, variables: dict[str, Any], limit: int) -> str:
    chunks, length = [], 0
    stream = template.root_render_func(template.new_context(variables))
    try:
        for chunk in stream:
            chunks.append(chunk)
            length += len(chunk)
            if length > limit:
                # Thrown into the template, so that the traceback has its line.
                stream.throw(OverflowError(f"it writes more than {limit:,} characters"))  # type: ignore[attr-defined]
    except Exception:
        template.environment.handle_exception()
    return "".join(chunks)


def _describe(error: Exception) -> dict[str, Any]:
    if isinstance(error, jinja2.TemplateSyntaxError):
        return {"error": error.message, "line": error.lineno}
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
    reason = TOO_LARGE if isinstance(error, MemoryError) else str(error)[:300]
    return {"error": reason or type(error).__name__, "line": lines[-1] if lines else None}


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds

    def give_up_if_late() -> None:
        # A Python thread holds the interpreter while it dumps, so the template's frames keep still.
        if time.monotonic() > deadline:
            faulthandler.dump_traceback(sys.stdout)
            os._exit(1)

    # One long operation never lets that thread in. A C thread fires even then, and the frames are still as well.
    faulthandler.dump_traceback_later(seconds + _STUCK_SECONDS, file=sys.stdout, exit=True)
    try:
        with polling(give_up_if_late):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _serve(line: bytes, send: Callable[[object], None]) -> None:
    request = json.loads(line)
    template = None
    try:
        template = _compile(request["source"])
        send(template.debug_info)
        with _time_limit(request["seconds"]):
            answer = {
                "text": _render(template, _keeping_disguises(request["variables"]), _OUTPUT_ALLOWANCE + 4 * len(line))
            }
    except Exception as error:
        if template is None:
            send([])
        answer = _describe(error)
    send(answer)


def main() -> None:
    end_with_parent()
    limit_memory(MEMORY_BYTES)
    for line in sys.stdin.buffer:
        _serve(line, lambda value: print(json.dumps(value), flush=True))


if __name__ == "__main__":
    main()
