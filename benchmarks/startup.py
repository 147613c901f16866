"""Start-up time, memory and idle CPU with 1,000 stored chats, against a bare PySide6 window."""

import compileall
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import psutil

import desktopchat
from benchmarks.harness import memory_mib, prose, report, scratch_folders
from benchmarks.interface import store_chats
from tests.support.fetched import smollm

# Both programs say when their window is first painted.
_WATCH = """
from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QApplication, QMainWindow
class Watch(QObject):
    def eventFilter(self, widget, event):
        if event.type() == QEvent.Type.Paint:
            widget.removeEventFilter(self)
            # The first line comes before the app's own deferred work, and the second after that has been painted.
            filled = lambda: (widget.repaint(), print(flush=True))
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


def main():
    # As an installation has it, even where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(Path(desktopchat.__file__).parent, quiet=1)
    with scratch_folders() as folders:
        store_chats(folders, 1000, [prose(200), prose(1200), prose(100, 5000), prose(900, 7000)])
        launch(OURS, folders.data, settle=5)
        runs = [(launch(OURS, folders.data), launch(BARE, folders.data)) for _ in range(7)]
        for index, name, unit, target in ((0, "Window visible", "s", "2.5x"), (1, "Memory with no model", "MiB", "2x")):
            ours, bare = (median(run[side][index] for run in runs) for side in (0, 1))
            report(
                f"{name}, 1,000 chats", f"{ours / bare:.2f}x; {ours:.3g} against {bare:.3g} {unit}", f"within {target}"
            )
        report("Window with its chats drawn", f"{median(ours[4] for ours, _ in runs):.2f} s")
        _, memory, busy, quitting, _ = launch(OURS, folders.data, smollm(), settle=15, idle=10)
        report("Memory with the model loaded", f"{memory:.0f} MiB")
        report("CPU when idle, with a model loaded", f"{busy / 10:.2%} of a core over 10 s", "none")
        report("Quitting, with a context to save", f"{quitting:.2f} s", "within 1 s")


if __name__ == "__main__":
    main()
