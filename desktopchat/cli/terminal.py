"""Keeps what models and files say from controlling the terminal."""

from typing import Any, TextIO

# The low ones become their pictures. The others are written as JSON would have them, which leaves JSON valid.
_SHOWN = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\t\n"} | {
    code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)
}


class HarmlessOutput:
    def __init__(self, stream: TextIO, redraws_lines: bool) -> None:
        """With `redraws_lines`, a text may begin with a carriage return, as a progress line does."""
        self._stream = stream
        self._redraws_lines = redraws_lines

    def write(self, text: str) -> int:
        start = int(self._redraws_lines and text.startswith("\r"))
        self._stream.write(text[:start] + text[start:].replace("\r\n", "\n").translate(_SHOWN))
        return len(text)

    def writelines(self, texts: list[str]) -> None:
        for text in texts:
            self.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
