"""Helper processes, for work that may hang or abort."""

import os
import subprocess
import sys
from pathlib import Path

CHILD_FLAG = "--child"


def start_child(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Runs one of our modules with pipes on its standard input and output."""
    # -P keeps the current directory, which may hold anything, off the import path.
    launcher = [sys.executable, "-P", "-m"]
    if getattr(sys, "frozen", False):
        # On Windows, the program that has a console, and so standard streams.
        launcher = [str(Path(sys.executable).with_stem("desktopchat")), CHILD_FLAG]
    return subprocess.Popen(
        [*launcher, module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A frozen child then sets up its own library path.
        env=os.environ | {"PYINSTALLER_RESET_ENVIRONMENT": "1"},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        # Ctrl+C in a terminal is for the parent to handle.
        start_new_session=True,
    )
