"""What a turn writes, and the first token after a restart, where each token keeps 128 KiB as in an 8B model."""

import argparse
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.harness import report, report_ratio, scratch_folders
from benchmarks.llama_server import PROGRAM_HELP, llama_server
from desktopchat.core.settings import Sampling
from tests.support.contexts import computed, words
from tests.support.driver import Driver
from tests.support.models import Models

BYTES_A_TOKEN = 128 * 1024
REPLY = Sampling(temperature=0, max_tokens=1)
FOLLOW_UP = words(8, 1)


def files_in(folders):
    return {(path, path.stat().st_mtime_ns): path.stat().st_size for path in folders.contexts.glob("*/*/*")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path, help=PROGRAM_HELP)
    parser.add_argument("--tokens", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with scratch_folders() as folders, closing(Driver(folders)) as driver:
        model = Models(folders.cache).with_large_cache()
        driver.send(chat := driver.chat(model, REPLY), text := words(arguments.tokens))
        written, times, quitting, loads = [], [], [], []
        for _ in range(arguments.rounds):
            began = time.perf_counter()
            driver.restart()
            quitting.append(time.perf_counter() - began)
            before = files_in(folders)
            restarted, warm = driver.send(chat, FOLLOW_UP), driver.send(chat, FOLLOW_UP)
            driver.restart()
            megabytes = sum(size for name, size in files_in(folders).items() if name not in before) / 2e6
            written.append((megabytes, (computed(restarted) + computed(warm)) * BYTES_A_TOKEN / 2e6))
            loads.append((restarted.loaded.seconds, driver.ask(model, sampling=REPLY).loaded.seconds))
            times.append((restarted.reply.timings.first_token, warm.reply.timings.first_token))
        report_ratio(f"Written for a turn of {computed(warm)} tokens, against what is new", written, "MB", "2x")
        report_ratio("First token after a restart, against a warm turn", times, "s", "within 1.3x")
        report_ratio("Loading the model with that chat, against with a new one", loads, "s")
        report("Quitting and opening again", f"{max(quitting):.2f} s at most")
        with llama_server(arguments.server, model) as server:
            messages = []
            # It saves nothing, so after a restart it reads the chat as it did at first.
            theirs = [server.send(messages, each, 1).first_token for each in (text, FOLLOW_UP, FOLLOW_UP, FOLLOW_UP)]
        restarted, warm = map(median, zip(*times, strict=True))
        report_ratio("After a restart, against llama-server", [(restarted, theirs[0])], "s")
        report_ratio("A warm turn, against llama-server", [(warm, median(theirs[1:]))], "s")


if __name__ == "__main__":
    main()
