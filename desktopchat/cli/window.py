"""Commands that open the window."""

from argparse import Namespace

from desktopchat import app
from desktopchat.paths import Folders


def open_window(arguments: Namespace, folders: Folders) -> int:
    return app.run(folders, arguments.file)


def self_test(arguments: Namespace, folders: Folders) -> int:
    from desktopchat.selftest.checks import run_checks

    return run_checks(folders, arguments.report or folders.logs / "self-test.txt")
