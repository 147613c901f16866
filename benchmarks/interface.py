"""The window under heavy content: long replies, long chats, many chats, big imports and huge contexts."""

import json
import re
import sys
import threading
import time
from contextlib import closing
from itertools import count, cycle, groupby, islice
from statistics import median

from benchmarks.harness import Session, Stalls, application, pause, prose, report, scratch_folders, wait
from desktopchat.chat.service import ChatService
from desktopchat.core.chat import Chat, Message, Reply, Stop, StopReason, Timings
from desktopchat.core.events import Checked, Delta, Finished, Started
from desktopchat.core.parts import PartDelta
from desktopchat.core.pipe import Work
from desktopchat.core.recording import RecordingsBuilder, SourceRun
from desktopchat.core.settings import Template
from desktopchat.core.tokens import Kind, Origin, Spelling, TokenProbabilities, Trace
from desktopchat.core.tree import WholeChat
from tests.support.samples import CHATGPT

SECTION = """## Step {0}

The sum $s_{{{0}}} = \\sum_i x_i^2$ grows with **each** term, so we keep a running total and check it as we go:

$$\\frac{{{0} + \\sqrt{{b^2 - 4ac}}}}{{2a}}$$

```python
def step_{0}(values, limit={0}):
    total = 0  # running sum
    for index, value in enumerate(values):
        total += value ** 2
        if total > limit:
            raise ValueError(f"too large at {{index}}")
    return total
```

- The loop stops at the first value past the `limit`.
- Nothing else is changed.

"""


def store_chats(folders, number, texts):
    with closing(ChatService(folders)) as service:
        for index in range(number):
            messages = []
            for turn, text in enumerate(texts):
                parent = messages[-1].id if messages else None
                reply = Reply("model", token_ids=tuple(range(len(text) // 4)), stop=Stop(StopReason.EOG))
                role, reply = ("assistant", reply) if turn % 2 else ("user", None)
                messages.append(Message.of(role, f"{text} word{index}", parent=parent, reply=reply))
            chat = Chat(title=f"Chat {index}", leaf=messages[-1].id, updated=time.time() - index * 3600)
            service.archive.add(WholeChat(chat, messages))
    return chat


def pieces_of(text):
    return re.findall(r" ?\w{1,6}|\s+|[^\w\s]{1,2}", text)


def trace_of(pieces, origin, numbers):
    ids = [numbers.setdefault(piece, len(numbers)) for piece in pieces]
    kinds = (Kind.CONTROL if piece.startswith("<|") else Kind.TEXT for piece in pieces)
    spellings = {token: Spelling(piece.encode(), kind) for token, piece, kind in zip(ids, pieces, kinds, strict=True)}
    drawn = (
        [TokenProbabilities(token % 10 / 10, 0, [token] * 10, [0.1] * 10) for token in ids]
        if origin is Origin.GENERATED
        else []
    )
    return Trace(ids, bytearray([origin] * len(ids)), spellings, drawn)


def timed(action):
    """Includes the painting that the action causes."""
    began = time.perf_counter()
    action()
    for _ in range(3):
        application().processEvents()
    return (time.perf_counter() - began) * 1000


def long_reply():
    """No small model writes 20,000 such tokens, so a script takes the engine's place, at 400 tokens a second."""
    pieces = list(islice((piece for number in count() for piece in pieces_of(SECTION.format(number))), 20_000))
    ui_clock, marks, numbers = time.pthread_getcpuclockid(threading.get_ident()), [], {}

    def write(job, emit):
        if job.work is not Work.REPLY:
            return
        # A real engine reports its check first, and takes a moment over the prompt.
        emit(Checked(True, Template("script", ""), (), {}, (), (), {}, 0))
        time.sleep(0.5)
        reply, prompt = Reply(prompt_tokens=1, context_size=32768), trace_of(["Go"], Origin.USER, numbers)
        emit(Started(job.request.reply_id, reply, prompt, (SourceRun("", 1),), Trace()))
        for end in range(20, len(pieces) + 1, 20):
            if end % 1000 == 20:
                marks.append(time.clock_gettime(ui_clock))
            new = pieces[end - 20 : end]
            emit(Delta(trace_of(new, Origin.GENERATED, numbers), (PartDelta(0, "".join(new)),), "", Timings(1)))
            time.sleep(0.05)
        marks.append(time.clock_gettime(ui_clock))
        emit(Finished(Stop(StopReason.LENGTH)))

    with scratch_folders() as folders, Session(folders) as session:
        session.services.chats.pool.submit, session.services.chats.pool.run = lambda job: job, write
        session.chat.change(model="script")
        session.type("Go")
        session.settle()
        with Stalls() as stalls:
            session.send()
    first, last = marks[1] - marks[0], marks[-1] - marks[-2]
    report(
        "Last thousand of 20,000 tokens against the first",
        f"{last / first:.2f}x; {last:.2f} against {first:.2f} s",
        "within 1.5x",
    )
    report("Longest stall during that reply", f"{stalls.longest * 1000:.0f} ms", "within 50 ms")


def formula_table():
    """The UI thread's own time, from opening the chat until every formula is drawn. No two formulas are alike."""
    numbers, costs = count(), {}

    def row():
        n = next(numbers)
        return f"| $x^{{{n}}}$ | ${n}x^{{{n - 1}}}$ | $\\frac{{x^{{{n + 1}}}}}{{{n + 1}}} + C$ | Power rule {n} |\n"

    with scratch_folders() as folders:
        header = "| Function | Derivative | Integral | Note |\n|---|---|---|---|\n"
        # The first only pays for the imports.
        tables = [(rows, header + "".join(row() for _ in range(rows))) for rows in (2, 80, 800)]
        chats = {rows: store_chats(folders, 1, ["A table", f"{table}\nDone."]) for rows, table in tables}
        store_chats(folders, 1, ["Hi", "Hello"])
        with Session(folders) as session:
            for rows, chat in chats.items():
                session.settle()
                began, cpu = time.perf_counter(), time.thread_time()
                with Stalls() as stalls:
                    session.workspace.open_chat(chat.id)
                    session.settle()
                costs[rows] = time.thread_time() - cpu, time.perf_counter() - began, stalls.longest
                assert session.page.transcript.views[chat.leaf].body.document().toRawText().count("\ufffc") == 3 * rows
    for rows in (80, 800):
        cpu, wall, stall = costs[rows]
        report(
            f"A table of {rows} rows, with {3 * rows:,} formulas",
            f"{cpu:.2f} s in {wall:.1f} s; longest stall {stall * 1000:.0f} ms",
        )
    report(
        "Its cost for each row against the smaller table's",
        f"{costs[800][0] / costs[80][0] / 10:.2f}x",
        "within 1.5x",
    )


def long_chat():
    with scratch_folders() as folders:
        chat = store_chats(folders, 1, list(islice(cycle([prose(200), SECTION.format(1) + prose(500)]), 5000)))
        other = store_chats(folders, 1, ["Hi", "Hello"])
        with Session(folders) as session:
            times = []
            for _ in range(5):
                session.workspace.open_chat(other.id)
                session.settle()
                times.append(timed(lambda: session.workspace.open_chat(chat.id)))
    report("Opening a 5,000-message chat", f"{median(times):.0f} ms", "under 300 ms")


def search():
    with scratch_folders() as folders:
        store_chats(
            folders, 10_000, [prose(200), prose(1200, 3000), "東京の天気は " + prose(100, 5000), prose(900, 7000)]
        )
        with Session(folders) as session:
            session.settle()
            times = {}
            for query in ("word7777", "the", "assignment statement", "東京", "a", "nowhere"):

                def find(query=query):
                    session.workspace.search(query)
                    wait(lambda: not session.services.tasks.running)

                times[query] = median(timed(find) for _ in range(3))
    slowest = max(times, key=times.get)
    report(
        "Search over 10,000 chats",
        f"{median(times.values()):.0f} ms; slowest {times[slowest]:.0f} ms ({slowest!r})",
        "under 100 ms",
    )


def raw_view():
    numbers, trace = {}, Trace()
    for turn in count():
        if len(trace.ids) >= 90_000:
            break
        trace.extend(trace_of(["<|start|>", "user", "\n"], Origin.TEMPLATE, numbers))
        trace.extend(trace_of(pieces_of(prose(1500, turn * 900)), Origin.USER, numbers))
        trace.extend(trace_of(["<|end|>", "<|start|>", "assistant", "\n"], Origin.TEMPLATE, numbers))
        trace.extend(trace_of(pieces_of(SECTION.format(turn)), Origin.EARLIER_REPLY, numbers))
    trace.extend(trace_of(pieces_of(prose(60_000))[: 100_000 - len(trace.ids)], Origin.GENERATED, numbers))
    message = Message.of(
        "assistant", "Hello", reply=Reply(token_ids=tuple(trace.ids[trace.prompt_length :]), prompt_tokens=90_000)
    )
    with scratch_folders() as folders:
        runs = [SourceRun("", len(list(run))) for _, run in groupby(trace.origins[: trace.prompt_length])]
        (builder := RecordingsBuilder()).add(message.id, trace, runs)
        with closing(ChatService(folders)) as service:
            service.archive.add(WholeChat(Chat(leaf=message.id), [message], builder.recordings))
        with Session(folders) as session:
            session.settle()
            report(
                f"Opening a {len(trace.ids):,}-token context",
                f"{timed(session.page.toggle_raw):.0f} ms",
                "under 500 ms",
            )
            bar = session.page.raw.view.verticalScrollBar()
            for name, toggles in (
                ("Scrolling it", []),
                ("The same with boundaries, spaces and heat map", session.page.raw.toggles),
            ):
                timed(lambda toggles=toggles: [toggle.click() for toggle in toggles])
                pause(0.3)
                steps = [-3] * 100 + [-bar.pageStep()] * 50 + [-bar.maximum() // 40] * 30
                bar.setValue(bar.maximum())
                frames = [timed(lambda step=step: bar.setValue(bar.value() + step)) for step in steps]
                report(name, f"slowest frame {max(frames):.0f} ms; median {median(frames):.0f} ms", "none over 33 ms")


def big_import():
    nodes = {
        str(turn): {
            "parent": str(turn - 1),
            "message": {"author": {"role": role}, "content": {"parts": [prose(1500, turn * 1500)]}},
        }
        for turn, role in enumerate(["user", "assistant"] * 10)
    }
    with scratch_folders() as folders:
        with (path := folders.cache / "conversations.json").open("w") as file:
            for number in count():
                file.write(
                    ",["[not number] + json.dumps(CHATGPT | {"id": str(number), "mapping": nodes, "current_node": "19"})
                )
                if file.tell() > 300e6:
                    break
            file.write("]")
        with Session(folders) as session, Stalls() as stalls:
            began = time.perf_counter()
            session.window.transfers.import_files([path])
            wait(lambda: not session.window.transfers.label, 100)
            assert len(session.workspace.chats.summaries) > number
    report(
        "Importing a 300 MB export",
        f"{time.perf_counter() - began:.0f} s; longest stall {stalls.longest * 1000:.0f} ms",
        "stays alive",
    )


if __name__ == "__main__":
    for measure in (long_reply, formula_table, long_chat, search, raw_view, big_import):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
