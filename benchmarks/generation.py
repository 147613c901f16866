"""Tokens a second in the window, against a bare loop on the same engine. Runs alternate, since machines drift."""

import argparse
import ctypes
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks.harness import Session, report, report_ratio, scratch_folders
from desktopchat.core.settings import Sampling
from desktopchat.engine import native
from desktopchat.engine.devices import default_threads
from desktopchat.engine.native import llama
from desktopchat.engine.sampler import Sampler
from tests.support.backends import InProcessBackend
from tests.support.driver import Driver
from tests.support.fetched import smollm

TOKENS = 300
STORIES = ["a lighthouse keeper", "a lost dog", "the first city on Mars", "an old violin", "a winter market"]
CODE = '''def summarise(orders, tax_rate):
    """Returns the totals for each customer, largest first."""
    totals = {}
    for order in orders:
        if order.status == "cancelled" or not order.items:
            continue
        subtotal = sum(item.price * item.quantity for item in order.items)
        if order.coupon is not None:
            subtotal -= min(order.coupon.value, subtotal)
        shipping = 0 if subtotal > FREE_SHIPPING_LIMIT else shipping_cost(order.address)
        totals[order.customer] = totals.get(order.customer, 0) + subtotal * (1 + tax_rate) + shipping
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    lines = []
    for position, (customer, amount) in enumerate(ranked, start=1):
        lines.append(f"{position:>3}. {customer.name:<30} {amount:10.2f}")
    if not lines:
        logger.warning("No orders were found for this period")
    return "\\n".join(lines)
'''


class BareLoop:
    """The engine's defaults and its own sampler, with nothing else: no text, no window, no storage."""

    def __init__(self, path):
        native.start()
        self.model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        parameters = llama.llama_context_default_params()
        parameters.n_ctx = 8192
        parameters.n_threads = parameters.n_threads_batch = default_threads()
        self.context = llama.llama_init_from_model(self.model, parameters)
        self.batch = llama.llama_batch_ext_init(self.context)

    def _decode(self, tokens, start):
        llama.llama_batch_ext_clear(self.batch)
        for index, token in enumerate(tokens):
            llama.llama_batch_ext_add_token(self.batch, 0, token)
            llama.llama_batch_ext_set_pos(self.batch, index, ctypes.c_int32(start + index))
        llama.llama_batch_ext_set_output_logits(self.batch, len(tokens) - 1, True)
        assert llama.llama_process(self.context, llama.LLAMA_PROCESS_TYPE_DECODE, self.batch) == 0

    def speed(self, prompt, count, sampling):
        chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        for stage in (
            llama.llama_sampler_init_top_k(sampling.top_k),
            llama.llama_sampler_init_top_p(sampling.top_p, 1),
            llama.llama_sampler_init_min_p(sampling.min_p, 1),
            llama.llama_sampler_init_temp(sampling.temperature),
            llama.llama_sampler_init_dist(sampling.seed),
        ):
            llama.llama_sampler_chain_add(chain, stage)
        llama.llama_memory_clear(llama.llama_get_memory(self.context), False)
        self._decode(prompt, 0)
        token = llama.llama_sampler_sample(chain, self.context, -1)
        began = time.perf_counter()
        for position in range(len(prompt), len(prompt) + count - 1):
            self._decode([token], position)
            token = llama.llama_sampler_sample(chain, self.context, -1)
        llama.llama_sampler_free(chain)
        return (count - 1) / (time.perf_counter() - began)


def bare_speed(path, *arguments):
    return _bare_loop(path).speed(*arguments)


_bare_loop = cache(BareLoop)


def compare(session, bare, name, tasks, target, temperature=None):
    speeds = []
    for seed, (question, prefill) in enumerate(tasks):
        session.workspace.new_chat()
        session.chat.change(sampling=Sampling(temperature, max_tokens=TOKENS, seed=seed), stop_texts=("```\n\n",))
        session.type(question)
        session.settle()
        session.send(prefill)
        reply = session.chat.branch[-1].reply
        prompt = session.chat.trace(session.chat.branch[-1].id).ids[: reply.prompt_tokens]
        session.settle()
        count = len(reply.token_ids) - reply.prefill_tokens
        speeds.append(
            (
                reply.timings.tokens_per_second,
                bare.submit(bare_speed, Path(session.chat.options.model), prompt, count, reply.sampling).result(),
            )
        )
    report_ratio(name, speeds, "tok/s", target)
    return median(ours for ours, _ in speeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    model, rounds = arguments.model or smollm(), range(arguments.rounds)
    softmax, noted = Sampler._softmax, []

    def timed_softmax(*values):
        began = time.perf_counter()
        result = softmax(*values)
        noted.append(time.perf_counter() - began)
        return result

    # In a process of its own: two thread pools in one would slow each other.
    bare = ProcessPoolExecutor(1, get_context("spawn"))
    with bare, scratch_folders() as folders, Session(folders, model) as session:
        session.settle()
        stories = [(f"Write a long story about {STORIES[number % len(STORIES)]}.", "") for number in rounds]
        speed = compare(session, bare, "Prose, streaming to the window", stories, "at least 0.98x")
        rewrite = (
            f"Rename this function to report, and change nothing else:\n\n```python\n{CODE}```",
            "```python\ndef report(",
        )
        compare(session, bare, "Rewriting given code, greedy", [rewrite] * len(rounds), "at least 1.7x", 0)
        compare(session, bare, "The same at temperature 0.7, where the model strays", [rewrite] * len(rounds), "")
    Sampler._softmax = timed_softmax
    with scratch_folders() as folders, closing(Driver(folders, InProcessBackend)) as driver:
        driver.ask(model, stories[0][0], sampling=Sampling(max_tokens=TOKENS, seed=0))
    report("Noting probabilities, as a share of a token's time", f"{median(noted) * speed:.1%}", "under 3%")


if __name__ == "__main__":
    main()
