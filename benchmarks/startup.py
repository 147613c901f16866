"""Start-up: the window against a bare PySide6 window, and `ask` against llama-server. Runs alternate."""

import argparse
import compileall
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import desktopchat
from benchmarks.harness import memory_mib, prose, report, report_ratio, scratch_folders
from benchmarks.interface import store_chats
from benchmarks.llama_server import PROGRAM_HELP, llama_server
from tests.support.fetched import smollm

# Both programs say when their window is first painted.
_WATCH = """
from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QApplication, QMainWindow
class Watch(QObject):
    def eventFilter(self, widget, event):
        if event.type() == QEvent.Type.Paint:
            widget.removeEventFilter(self)
            # The first line comes before the app fills its window, and the second after that has been painted.
            def filled():
                if getattr(widget, "workspace", None) and not widget.centralWidget():
                    return QTimer.singleShot(0, filled)
                widget.repaint()
                print(flush=True)
            QTimer.singleShot(0, lambda: (print(flush=True), QTimer.singleShot(0, filled)))
        return False
show = QMainWindow.show
QMainWindow.show = lambda self: (self.installEventFilter(Watch(self)), show(self))
"""
BARE = _WATCH + "app = QApplication([]); window = QMainWindow(); window.resize(1180, 780); window.show(); app.exec()"
OURS = _WATCH + "from desktopchat.cli import main; main()"


def launch(program, home, *arguments, settle=1, idle=0):
    environment = os.environ | {"DESKTOPCHAT_HOME": str(home)}
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], env=environment, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        seconds = time.perf_counter() - began
        child.stdout.readline()
        filled = time.perf_counter() - began
        time.sleep(settle)
        process = psutil.Process(child.pid)
        family = [process, *process.children(recursive=True)]
        memory, before = (
            memory_mib(process),
            sum(sum(each.cpu_times()[:2]) for each in family),
        )
        time.sleep(idle)
        busy = sum(sum(each.cpu_times()[:2]) for each in family) - before
        began = time.perf_counter()
        child.terminate()
    return seconds, memory, busy, time.perf_counter() - began, filled


def first_token_of_ask(home, model):
    command = [sys.executable, "-m", "desktopchat", "ask", "--model", model, "--max-tokens", "4", "Hello"]
    began = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | {"DESKTOPCHAT_HOME": str(home)}, stdout=subprocess.PIPE) as child:
        child.stdout.read(1)
        seconds = time.perf_counter() - began
        child.stdout.read()
    return seconds


def first_token_of_server(program, model):
    began = time.perf_counter()
    with llama_server(program, model) as server:
        return server.send([], "Hello", 4).first_token_at - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path, help=PROGRAM_HELP)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    rounds = range(arguments.rounds)
    # As an installation has it, even where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(Path(desktopchat.__file__).parent, quiet=1)
    with scratch_folders() as folders:
        first_token_of_ask(folders.data, model := smollm("360M"))
        runs = [
            (first_token_of_ask(folders.data, model), first_token_of_server(arguments.server, model)) for _ in rounds
        ]
        report_ratio("Launch to first token: ask with the 360M", runs, "s", "within 1.3x")
    with scratch_folders() as folders:
        store_chats(folders, 1000, [prose(200), prose(1200), prose(100, 5000), prose(900, 7000)])
        memory = launch(OURS, folders.data, settle=5)[1], launch(BARE, folders.data)[1]
        report_ratio("Memory with no model, 1,000 chats", [memory], "MiB", "within 2x")
        _, memory, busy, quitting, _ = launch(OURS, folders.data, smollm(), settle=15, idle=10)
        runs = [(launch(OURS, folders.data), launch(BARE, folders.data)) for _ in rounds]
        report_ratio("Window visible, with its model loading", [(a[0], b[0]) for a, b in runs], "s", "within 2.2x")
        report_ratio("Window with its chats drawn", [(a[4], b[0]) for a, b in runs], "s")
        report("Memory with the model loaded", f"{memory:.0f} MiB")
        report("CPU when idle, with a model loaded", f"{busy / 10:.2%} of a core over 10 s", "none")
        report("Quitting, with a context to save", f"{quitting:.2f} s", "within 1 s")


if __name__ == "__main__":
    main()
