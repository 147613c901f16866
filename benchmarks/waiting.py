"""How long the first token takes in a 3,000-token chat, against llama-server with its defaults."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.harness import Session, prose, report, scratch_folders, wait
from benchmarks.llama_server import PROGRAM_HELP, llama_server
from desktopchat.core.settings import Sampling
from tests.support.fetched import smollm

PASTE, OTHER = prose(13_700), prose(2_000, start=60_000)
REPLY = Sampling(temperature=0, max_tokens=16)


def measure_server(program, model):
    chat = []
    with llama_server(program, model) as server:
        paste = server.send(chat, PASTE, REPLY.max_tokens).first_token
        server.send([], OTHER, REPLY.max_tokens)
        back = server.send(chat, "Go on.", REPLY.max_tokens).first_token
    with llama_server(program, model) as server:
        return {"paste": paste, "back": back, "restart": server.send(chat, "Go on.", REPLY.max_tokens).first_token}


def measure_window(model, typing):
    """`typing` enters the follow-up: at a person's pace, or at once, which leaves no time to read ahead."""
    with scratch_folders() as folders:
        with Session(folders, model) as session:
            session.chat.change(sampling=REPLY)
            session.type(PASTE)
            session.settle()
            paste, chat_id = session.send(), session.chat.id
            tokens = session.chat.branch[-1].reply.prompt_tokens
            session.workspace.new_chat()
            session.chat.change(sampling=REPLY)
            session.type(OTHER)
            session.send()
            session.settle()
            session.workspace.open_chat(chat_id)
            typing(session, "Go on.")
            back = session.send()
        with Session(folders) as session:
            wait(lambda: session.services.library.loaded)
            typing(session, "Go on.")
            return {"paste": paste, "back": back, "restart": session.send()}, tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path, help=PROGRAM_HELP)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model, results = arguments.model or smollm(), defaultdict(list)
    for _ in range(arguments.rounds):
        theirs = measure_server(arguments.server, model)
        for suffix, typing in (("", Session.type_slowly), (" at once", Session.type)):
            ours, tokens = measure_window(model, typing)
            for name in ours:
                results[name + suffix].append((ours[name], theirs[name]))
    print(f"The chat has {tokens:,} tokens.")
    for name, title, target in (
        ("restart", "First token after a restart", "30x sooner"),
        ("paste", "First token after Enter, on a paste that was read ahead", "30x sooner"),
        ("back", "First token, back from another chat", "no later"),
        ("restart at once", "After a restart, with no time to read ahead", ""),
        ("back at once", "Back from another chat, with no time to read ahead", ""),
    ):
        ours, theirs = map(median, zip(*results[name], strict=True))
        report(title, f"{theirs / ours:.1f}x sooner; {ours:.2f} against {theirs:.2f} s", target)


if __name__ == "__main__":
    main()
