"""Runs a command on a real terminal: a pseudo-terminal, or a console on Windows."""

import os
import subprocess
import sys
from contextlib import suppress

_COLUMNS, _ROWS = 1000, 200


def shown_on_a_terminal(*command):
    command = list(map(str, command))
    if sys.platform == "win32":
        reader = [sys.executable, "-P", __file__, *command]
        return subprocess.check_output(reader, creationflags=subprocess.CREATE_NO_WINDOW).decode()
    ours, theirs = os.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen:
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs)
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while more := screen.read(65536):
                shown += more
    return shown.decode().replace("\r\n", "\n")


def _shown_on_this_console(command):
    import msvcrt

    from win32console import PyConsoleScreenBufferType, PyCOORDType

    screen = PyConsoleScreenBufferType(msvcrt.get_osfhandle(console := os.open("CONOUT$", os.O_RDWR)))
    screen.SetConsoleScreenBufferSize(PyCOORDType(_COLUMNS, _ROWS))
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console)
    rows = [screen.ReadConsoleOutputCharacter(_COLUMNS, PyCOORDType(0, row)) for row in range(_ROWS)]
    return "".join(row.rstrip() + "\n" for row in rows if row.strip())


if __name__ == "__main__":
    sys.stdout.buffer.write(_shown_on_this_console(sys.argv[1:]).encode())
