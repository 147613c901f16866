"""Tokens a second against llama-server: deep in a chat, on a busy machine, and with a draft model. Runs alternate."""

import argparse
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.harness import prose, report, report_ratio, scratch_folders
from benchmarks.llama_server import PROGRAM_HELP, llama_server
from desktopchat.core.events import Delta
from desktopchat.core.settings import Hardware, Sampling
from desktopchat.engine.devices import usable_cpus
from tests.support.driver import Driver
from tests.support.fetched import smollm

STORY = "Write a long story about a lighthouse keeper."
PROSE = [STORY, "Explain why the Roman Empire fell.", "Write an essay about the sea."]
CODE = [
    "Write a Python class for a binary search tree with insert, search and delete.",
    "Write a Python function that implements merge sort.",
    "Write a C function that reverses a linked list, with a main that tests it.",
    "Write a JavaScript class for a queue, with enqueue, dequeue, peek and size.",
    "Write a Python script that counts the words in every text file of a folder.",
]


@contextmanager
def app(**preferences):
    """The chat service and its helper, as `ask` and the window use them, with nothing learnt yet."""
    with scratch_folders() as folders, closing(Driver(folders)) as driver:
        driver.service.settings.change(**preferences)
        yield driver


@contextmanager
def another_program():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            time.sleep(0.3)
            yield process
        finally:
            process.kill()


def greedy(tokens):
    return Sampling(temperature=0, max_tokens=tokens)


def speed_of(result):
    return result.reply.timings.tokens_per_second


def deep_in_a_chat(program, rounds):
    text = f"{prose(13_700)}\n\nNow, {STORY}"
    for size in ("135M", "360M"):
        reading, writing = [], []
        for _ in range(rounds):
            # A small model soon repeats itself, and guessing that would flatter us.
            with app(speculate=False) as driver:
                reply = driver.ask(smollm(size), text, sampling=greedy(100)).reply
            with llama_server(program, smollm(size)) as server:
                theirs = server.send([], text, 100)
            reading.append((reply.prompt_tokens / reply.timings.first_token, theirs.reading))
            writing.append((reply.timings.tokens_per_second, theirs.writing))
        report_ratio(f"{size}: writing, {reply.prompt_tokens:,} tokens into a chat", writing, "tok/s", "1.4x")
        report_ratio(f"{size}: reading those tokens", reading, "tok/s", "0.8x")


def on_a_busy_machine(program, rounds):
    model, against_fixed, against_server, recoveries = smollm("360M"), [], [], []

    def write(driver, threads=None, tokens=200, **watching):
        return driver.send(driver.chat(model, greedy(tokens), hardware=Hardware(threads=threads)), STORY, **watching)

    for _ in range(rounds):
        with app(speculate=False) as driver:
            quiet = speed_of(write(driver))
            with another_program():
                ours = speed_of(write(driver))
            recoveries.append(seconds_to_reach(0.9 * quiet, write(driver, tokens=400)))
            with another_program():
                fixed = max(
                    speed_of(write(driver, threads, 200 if threads == 1 else 40))
                    for threads in range(1, usable_cpus() + 1)
                )
        with llama_server(program, model) as server, another_program():
            against_server.append((ours, server.send([], STORY, 40).writing))
        against_fixed.append((ours, fixed))
    report_ratio("360M: writing while another program takes a core", against_server, "tok/s", "about 2x")
    report_ratio("The same, against the best fixed number of threads", against_fixed, "tok/s", "0.9x")
    report("Back at nine tenths of full speed after it ends", f"{median(recoveries):.1f} s", "within seconds")


def seconds_to_reach(speed, result):
    deltas = [event for event in result.events if isinstance(event, Delta) and event.tokens.ids]
    for before, delta in pairwise(deltas):
        if len(delta.tokens.ids) / (delta.timings.generate - before.timings.generate) >= speed:
            return before.timings.generate
    return float("inf")


def with_a_draft_model(program, rounds):
    model, draft = smollm("1.7B"), smollm()
    drafting = ["--model-draft", draft, "--spec-type", "draft-simple"]
    with (
        app(opened_models=(str(draft),)) as ours,
        app(speculate=False) as plain,
        llama_server(program, model, *drafting) as server,
    ):
        for name, questions, target in (("prose", PROSE, "0.97x"), ("code", CODE, "1.4x")):
            speeds = [
                (
                    speed_of(ours.ask(model, question, sampling=greedy(300))),
                    speed_of(plain.ask(model, question, sampling=greedy(300))),
                    server.send([], question, 300).writing,
                )
                for question in questions * -(-rounds // len(questions))
            ]
            report_ratio(
                f"1.7B with the 135M: {name}, against plain decoding", [s[:2] for s in speeds], "tok/s", target
            )
            report_ratio("The same, against llama-server with that draft model", [s[::2] for s in speeds], "tok/s")


def main():
    parts = {"deep": deep_in_a_chat, "busy": on_a_busy_machine, "draft": with_a_draft_model}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path, help=PROGRAM_HELP)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name, measure in parts.items():
        if arguments.only in (None, name):
            measure(arguments.server, arguments.rounds)


if __name__ == "__main__":
    main()
