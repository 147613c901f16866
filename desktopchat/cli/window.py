"""Commands that open the window."""

import gc
from typing import TYPE_CHECKING

from desktopchat.paths import Folders

if TYPE_CHECKING:
    from argparse import Namespace


def open_window(arguments: "Namespace", folders: Folders) -> int:
    # Starting makes little garbage, and looking for it would delay the window. `run` turns this on again.
    gc.disable()
    from desktopchat import app

    return app.run(folders, arguments.file)


def self_test(arguments: "Namespace", folders: Folders) -> int:
    from desktopchat.selftest.checks import run_checks

    return run_checks(folders, arguments.report or folders.logs / "self-test.txt")
