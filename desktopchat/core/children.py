"""Helper processes, for work that may hang or abort."""

import subprocess
import sys

CHILD_FLAG = "--child"


def start_child(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Runs one of our modules with pipes on its standard input and output."""
    # -P keeps the current directory, which may hold anything, off the import path.
    flags = [CHILD_FLAG] if getattr(sys, "frozen", False) else ["-P", "-m"]
    return subprocess.Popen(
        [sys.executable, *flags, module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        # Ctrl+C in a terminal is for the parent to handle.
        start_new_session=True,
    )
