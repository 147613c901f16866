"""Generation speed of the frozen bundle against this checkout's native engine. Runs alternate."""

import json
import os
import subprocess
import sys
from statistics import median

from benchmarks.harness import report, scratch_folders
from tests.support.fetched import smollm


def speed(program, home):
    options = ["--model", smollm(), "--temperature", "0", "--max-tokens", "200", "--context", "1024", "--json"]
    command = [*program, "ask", "Write a long story about a lighthouse keeper.", *options]
    result = json.loads(subprocess.check_output(command, env=os.environ | {"DESKTOPCHAT_HOME": str(home)}))
    return (len(result["reply_ids"]) - 1) / result["seconds"]["generate"]


if __name__ == "__main__":
    programs = [sys.argv[1]], [sys.executable, "-m", "desktopchat"]
    with scratch_folders() as folders:
        runs = [[speed(program, folders.data) for program in programs] for _ in range(11)]
    ratios = sorted(frozen / native for frozen, native in runs)
    report(
        "The bundle against the source build",
        f"{median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})",
        "at least 0.95x",
    )
