"""Compares a reply from a warm context with one from a cold context."""

import random

import pytest

from desktopchat.core.settings import Sampling

KINDS = ["attention", "sliding", "recurrent", "hybrid"]
SHORT = Sampling(temperature=0, max_tokens=6)
WORDS = ["river", "stone", "light", "seven", "under", "green", "music", "paper", "north", "bread", "cloud", "horse"]


def words(count, seed=0):
    """Each is one token."""
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def assert_agree(warm, cold):
    """The first token's distribution depends on the whole context."""
    assert warm.prompt_ids == cold.prompt_ids
    assert cold.reply.reused_tokens == 0
    first, second = (dict(zip(*result.trace.probabilities[0][2:], strict=True)) for result in (warm, cold))
    shared = first.keys() & second.keys()
    assert len(shared) >= 8
    assert [first[token] for token in shared] == pytest.approx([second[token] for token in shared], rel=0.02)


def computed(result):
    return result.reply.prompt_tokens - result.reply.reused_tokens


def assert_goes_on_unread(driver, chat):
    result = driver.send(chat, "And?")
    assert computed(result) < 30
    assert_agree(result, driver.cold(chat))
