import math

import pytest

from desktopchat.core.chat import Message
from desktopchat.core.scoring import Example, Fault
from desktopchat.core.settings import Hardware, Template
from desktopchat.exchange.examples import example_of
from desktopchat.prompt import catalogue
from desktopchat.viewmodels.differences import score_differences
from tests.support.chats import whole_chat

HELLO, BOS, EOT = 9906, 128000, 128009


@pytest.fixture
def llama(models):
    return models.scripted("llama-bpe", [HELLO, EOT], "llama-3")


def learnt(scored):
    return ["".join(scored.trace.text(at, at + 1) for at in range(*reply)) for reply in scored.replies]


def faults(scored):
    return [problem.code for problem in scored.problems]


def test_only_replies_are_scored_each_through_its_end_token(driver, llama):
    scored = driver.score(llama, ["Hi", "Hello", "More <|eot_id|>", "No way"])
    assert learnt(scored) == ["Hello<|eot_id|>", "No way<|eot_id|>"]
    positions = [at for at, each in enumerate(scored.logprobs) if each is not None]
    assert positions == [at for reply in scored.replies for at in range(*reply)]
    assert [scored.ranks[at] == 1 for at in positions] == [True, True, False, False, False]
    assert [math.exp(scored.logprobs[at]) for at in scored.ends] == pytest.approx([1, 0], abs=1e-4)
    assert scored.loss == pytest.approx(-sum(scored.logprobs[at] for at in positions) / 5)
    assert (scored.ids.count(BOS), scored.ids.count(EOT)) == (1, 4)


@pytest.mark.parametrize("mask", [{"weight": 0}, {"Weight": 0.0}, {"loss": False}, {"train": False}])
def test_a_masked_reply_is_read_but_not_scored(driver, llama, mask):
    def example(*replies):
        turns = [[{"role": "user", "content": "Hi"}, {"role": "assistant", **reply}] for reply in replies]
        return example_of({"messages": [turn for pair in turns for turn in pair]})

    replies = [{"content": "Bad", **mask}, {"content": "Hello", "weight": 1}, {"content": "", **mask}]
    scored = driver.score(llama, example(*replies, {"content": "Hi", "weight": None}))
    assert (learnt(scored), faults(scored)) == (["Hello<|eot_id|>", "Hi<|eot_id|>"], [])
    assert (len(scored.logprobs) - scored.logprobs.count(None), scored.ids.count(EOT)) == (4, 8)
    assert faults(driver.score(llama, example(replies[0]))) == [Fault.NO_REPLY]


def test_of_two_replies_that_the_template_joins_only_the_masked_one_is_left_out(driver, llama):
    first, second = Message.of("assistant", "Bad"), Message.of("assistant", "Hello")
    example = Example((Message.of("user", "Hi"), first, second), masked=frozenset([first.id]))
    source = catalogue.bundled("llama-3").source
    refusal = "{% for m in messages %}{{ raise_exception('No') if m.role == (loop.previtem or {}).role }}{% endfor %}"
    scored = driver.score(llama, example, template=Template("strict", refusal + source))
    assert (learnt(scored), scored.ids.count(EOT)) == (["Hello<|eot_id|>"], 2)


@pytest.mark.parametrize("kind", ["attention", "sliding", "recurrent", "hybrid"])
def test_scores_are_the_probabilities_that_a_reply_was_written_with(driver, models, kind):
    chat = driver.chat(model := models.random(kind))
    result = driver.send(chat, "Some words. " * 200)
    scored = driver.score(model, Example(ids=tuple(result.trace.ids)))
    written = [math.log(each.probability) for each in result.trace.probabilities]
    assert scored.logprobs[result.trace.prompt_length :] == pytest.approx(written, abs=0.02)
    assert set(scored.ranks[result.trace.prompt_length :]) <= {1, 2}
    assert driver.retry(chat, result.message).reply.reused_tokens > 500


@pytest.mark.parametrize("name", catalogue.bundled_names())
def test_each_bundled_template_has_its_replies_found(driver, llama, name):
    scored = driver.score(llama, ["One?", "Apple pie", "Two?", "Pear tart"], template=catalogue.bundled(name))
    assert [
        text.strip()[-200:].count(reply) for text, reply in zip(learnt(scored), ("Apple pie", "Pear tart"), strict=True)
    ] == [1, 1]
    assert not any("?" in text for text in learnt(scored))


@pytest.mark.parametrize(
    ("example", "expected", "words"),
    [
        (["Hi", "Hello"], [], ""),
        (["Hi"], [Fault.NO_REPLY], "no reply"),
        (["Hi", "word " * 99], [Fault.TOO_LONG], "cut off after 64"),
        (["Hi", "Hello<|eot_id|>"], [Fault.MARKER_AS_TEXT], "<|eot_id|> as ordinary text"),
        (Example(text="Hi<|eot_id|>\n"), [], ""),
        (Example(text="Hi<|im_end|>"), [Fault.MARKER_AS_TEXT, Fault.NO_END_TOKEN], "<|im_end|> as ordinary text"),
        (Example(text="<|begin_of_text|>Hi<|eot_id|>", gets_bos=True), [Fault.DOUBLE_BOS], "the tokenizer adds"),
        (Example(ids=(BOS, HELLO, EOT), labels=(-100, HELLO, -100)), [Fault.NO_END_TOKEN], "masked in the labels"),
        (Example(ids=(BOS, 999_999)), [Fault.UNREADABLE], "no token 999999"),
    ],
)
def test_what_is_wrong_with_an_example(driver, llama, example, expected, words):
    scored = driver.score(llama, example, longest=64)
    assert faults(scored) == expected
    assert words in " ".join(problem.message for problem in scored.problems)
    assert not any(scored.logprobs[64:])


def test_a_template_that_drops_a_turn_or_never_ends_one_is_named(driver, llama):
    source = "{% for m in messages if m.role != 'system' %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    template = Template("bad", source + "{% if add_generation_prompt %}assistant: {% endif %}")
    example = Example((Message.of("system", "Be kind."), *whole_chat("Hi", "Hello").messages))
    scored = driver.score(llama, example, template=template)
    assert faults(scored) == [Fault.DROPPED_TURN, Fault.NO_END_TOKEN]
    assert "turn 1 (system)" in scored.problems[0].message


def test_an_example_longer_than_the_context_is_scored_as_far_as_that(driver, models):
    scored = driver.score(models.random("attention"), ["Hi", "word " * 900], hardware=Hardware(context=512))
    assert faults(scored) == [Fault.TOO_LONG]
    assert max(at for at, each in enumerate(scored.logprobs) if each is not None) == 511


def test_two_vocabularies_are_compared_on_the_stretches_that_spell_the_same(driver, llama, models):
    turns = ["Hi", "Hello unbelievable owl"]
    first, second = driver.score(llama, turns), driver.score(models.speaking("Hello"), turns)
    differences = score_differences(first, second)
    assert list(differences) == list(range(*first.replies[0]))
    totals = [sum(filter(None, each.logprobs)) for each in (first, second)]
    assert sum(differences.values()) == pytest.approx(totals[0] - totals[1])
    assert set(score_differences(first, first).values()) == {0}
