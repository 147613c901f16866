"""What the model emits, through the real decode loop."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from desktopchat.core.chat import Stop, StopReason
from desktopchat.core.errors import AppError, Cancelled
from desktopchat.core.events import Delta, Loading, Prefill, Reading
from desktopchat.core.settings import Hardware, Sampling
from desktopchat.core.tokens import Kind, Origin, Trace
from desktopchat.engine import generation
from desktopchat.engine.sampler import Sampler
from desktopchat.paths import RESOURCES
from desktopchat.prompt import catalogue
from tests.support.driver import GREEDY
from tests.support.fetched import real_templates
from tests.support.models import CONTROL, HARMONY, HARMONY_IDS

HELLO, EOT = 9906, 128009
SPELLED_EOT = [83739, 68, 354, 851, 91, 29]
HEADED = [128006, 78191, 128007, 271, 717, EOT]


@pytest.fixture(autouse=True)
def an_event_for_every_token(monkeypatch):
    monkeypatch.setattr(generation, "_SECONDS_BETWEEN_EVENTS", 0)


@pytest.fixture
def llama_3(models):
    return lambda script, **options: models.scripted("llama-bpe", script, **{"template": "llama-3"} | options)


def test_the_real_model_answers(driver, smollm):
    result = driver.ask(smollm, "What is the capital of France?", system_prompt="You are a helpful assistant.")
    assert result.message.content == "The capital of France is Paris."
    assert result.reply.stop == Stop(StopReason.EOG, 2, "<|im_end|>")


def test_it_stops_at_an_end_token_that_is_not_the_declared_eos(driver, llama_3):
    result = driver.ask(llama_3([HELLO, EOT]))
    assert (result.message.content, result.reply.token_ids, result.reply.stop.token) == ("Hello", (HELLO, EOT), EOT)


def test_a_renamed_end_token_stops_and_has_its_name(driver, llama_3):
    result = driver.ask(llama_3([HELLO, EOT], renamed={EOT: ("<|im_end|>", CONTROL)}))
    assert result.reply.stop.token == EOT
    assert result.trace.spellings[EOT] == (b"<|im_end|>", Kind.END)


def test_it_stops_at_the_templates_turn_end(driver, llama_3):
    template = catalogue.bundled("llama-3").source.replace("<|eot_id|>", "<|done|>")
    result = driver.ask(llama_3([HELLO, 128020, 717, EOT], template=template, renamed={128020: ("<|done|>", CONTROL)}))
    assert (result.message.content, result.reply.stop.token) == ("Hello", 128020)


def test_a_spelled_end_marker_is_text(driver, llama_3):
    result = driver.ask(llama_3([*SPELLED_EOT, HELLO, EOT]), stop_texts=("<|eot_id|>",))
    assert result.message.content == " <|eot_id|>Hello"
    assert result.trace.mixed(result.trace.prompt_length) == [" <|eot_id|>Hello", EOT]


def test_markers_in_a_raw_reply_are_ids(driver, llama_3):
    result = driver.ask(llama_3(HEADED), raw=True)
    assert result.trace.mixed(result.trace.prompt_length) == [128006, "assistant", 128007, "\n\n12", EOT]


def test_a_stop_text_that_names_a_token_is_matched_by_id(driver, llama_3):
    result = driver.ask(llama_3(HEADED), raw=True, stop_texts=("<|end_header_id|>",))
    assert result.reply.stop == Stop(StopReason.STOP_TEXT, 128007, "<|end_header_id|>")


def test_a_stop_text_over_several_tokens_never_flashes(driver, models):
    result = driver.ask(models.speaking("one ", "ST", "O", "P two"), stop_texts=("STOP",))
    assert set(result.shown) == {"one "}
    assert result.reply.stop.reason is StopReason.STOP_TEXT


def test_a_character_in_three_tokens_is_never_broken(driver, llama_3):
    model = llama_3([9468, 99, 231, 5351, EOT])
    result = driver.ask(model)
    assert result.shown[:3] == ["", "", "🦉"]
    assert result.message.content == "🦉" + " " * 64
    assert [result.trace.spellings[token].kind for token in (9468, 99, 231)] == [Kind.BYTE] * 3
    assert driver.ask(model, sampling=Sampling(max_tokens=2)).message.content == ""


def test_reasoning_is_stored_apart(driver, models):
    model = models.speaking("add them", "</th", "ink>Twelve", template="{{ messages[-1].content }}\n<think>")
    message = driver.ask(model).message
    assert (message.reasoning, message.content) == ("add them", "Twelve")


def test_gpt_oss_goes_on_at_end_and_phi_3_does_not(driver, llama_3, models):
    ids = HARMONY_IDS
    # A script cannot repeat a token, so the prompt supplies the first channel's opening.
    template = real_templates()["openai-gpt-oss-120b"] + "{{ '<|channel|>analysis<|message|>Hm' }}"
    script = [723, ids["end"], ids["start"], 78191, ids["channel"], 12085, ids["message"], 717, ids["return"]]
    result = driver.ask(llama_3(script, template=template, renamed=HARMONY))
    assert (result.message.reasoning, result.message.content, result.reply.stop.token) == ("add", "12", ids["return"])
    assert driver.ask(models.scripted("phi-3", [15043, 32007, 727, 2])).reply.stop.token == 32007


def test_the_limits_are_named(driver, models):
    endless = models.speaking("la ", "di ", repeat=True)
    limited = driver.ask(endless, sampling=Sampling(max_tokens=7))
    assert (limited.reply.stop.reason, len(limited.reply.token_ids)) == (StopReason.LENGTH, 7)
    full = driver.ask(endless, sampling=Sampling(), hardware=Hardware(context=100))
    assert (full.reply.stop.reason, len(full.trace.ids)) == (StopReason.CONTEXT, 100)


def test_it_can_be_stopped_at_every_stage(driver, smollm):
    chat = driver.chat(smollm)
    with pytest.raises(Cancelled):
        driver.send(chat, "Tell me a story.", stop_when=lambda event: isinstance(event, Loading) and event.fraction)
    for stage, tokens in ((Reading, 0), (Delta, 1)):
        result = driver.send(
            driver.chat(smollm), "Tell a story.", stop_when=lambda event, s=stage: isinstance(event, s)
        )
        assert (result.reply.stop.reason, len(result.reply.token_ids)) == (StopReason.CANCELLED, tokens)


def test_each_reply_has_a_fresh_seed_that_reproduces_it(driver, models):
    model, sampling = models.random("attention"), Sampling(temperature=1, max_tokens=12)
    first, second = (driver.ask(model, sampling=sampling).reply for _ in range(2))
    assert first.sampling.seed != second.sampling.seed
    assert first.token_ids != second.token_ids
    assert driver.ask(model, sampling=first.sampling).reply.token_ids == first.token_ids


def test_sampling_defaults_come_from_the_file(driver, models):
    values = {"general.sampling.temp": 0.25, "general.sampling.top_k": 7, "general.sampling.top_p": 9.0}
    model = models.scripted("llama-spm", [15043, 2], "llama-2", values=values)
    used = driver.ask(model, sampling=Sampling(top_k=3)).reply.sampling
    assert (used.temperature, used.top_k, used.top_p) == (0.25, 3, 0.95)


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}, {"top_k": 0, "min_p": 1.0}])
def test_each_sampler_narrows_the_choice(driver, models, narrow):
    model, wide = models.random("attention"), Sampling(1.0, 40, 1.0, 0.0, max_tokens=10, seed=1)
    greedy = driver.ask(model, sampling=replace(wide, temperature=0)).reply.token_ids
    assert driver.ask(model, sampling=wide).reply.token_ids != greedy
    assert driver.ask(model, sampling=replace(wide, **narrow)).reply.token_ids == greedy


PENALTIES = [{"repeat_penalty": 10.0}, {"presence_penalty": 2.0, "frequency_penalty": 2.0}, {"dry_multiplier": 10.0}]


@pytest.mark.parametrize("penalty", [*PENALTIES, {"frequency_penalty": 2.0}])
def test_a_penalty_breaks_a_loop(driver, smollm, penalty):
    def distinct_tokens(**penalty):
        sampling = replace(GREEDY, **penalty)
        return len(set(driver.ask(smollm, "red, green, " * 9 + "red,", raw=True, sampling=sampling).reply.token_ids))

    assert distinct_tokens() < 6 < distinct_tokens(**penalty)


def test_the_presence_penalty_counts_a_token_once(vocabularies):
    def drawn(lead, **penalty):
        vocabulary = vocabularies("llama-spm").vocabulary
        with closing(Sampler(vocabulary, replace(GREEDY, **penalty), "", [2])) as sampler:
            for _ in range(3):
                sampler.accept(500, True)
            logits = np.zeros(vocabulary.size, np.float32)
            logits[[500, 600]] = 5 + lead, 5
            return sampler.draw(logits, True)[0]

    assert [drawn(0.9, presence_penalty=1), drawn(1.1, presence_penalty=1), drawn(2.9, frequency_penalty=1)] == [
        600,
        500,
        600,
    ]


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("token", "expected"), [(2, 2), (3, 600)], ids=["the end token", "any other"])
def test_no_penalty_suppresses_the_end_token(vocabularies, penalty, token, expected):
    vocabulary = vocabularies("llama-spm").vocabulary
    with closing(Sampler(vocabulary, replace(GREEDY, **penalty), "", [2])) as sampler:
        for earlier in [500, 501, 502, token] * 5 + [500, 501, 502]:
            sampler.accept(earlier, True)
        logits = np.zeros(vocabulary.size, np.float32)
        logits[[token, 600]] = 5.01, 5
        assert sampler.draw(logits, True)[0] == expected


def test_the_probabilities_are_the_models_own(driver, smollm):
    result = driver.ask(smollm, "What is the capital of France?", system_prompt="You are a helpful assistant.")
    for token, drawn in zip(result.reply.token_ids, result.trace.probabilities, strict=True):
        assert len(drawn.likeliest_ids) == 10
        assert (drawn.likeliest_ids[0], drawn.likeliest_probabilities[0]) == (token, pytest.approx(drawn.probability))
        assert drawn.likeliest_probabilities == sorted(drawn.likeliest_probabilities, reverse=True)
        assert sum(drawn.likeliest_probabilities) < 1.00001
    assert result.trace.probabilities[0].end_probability < 0.01 < result.trace.probabilities[-1].end_probability


def test_a_reply_can_begin_with_the_users_words(driver, smollm):
    result = driver.send(driver.chat(smollm), "Name a city.", prefill="The capital of Italy is")
    assert result.message.content.startswith("The capital of Italy is Rome")
    assert result.trace.probabilities[0] is None


def test_a_prefill_from_another_vocabulary_is_refused(driver, models, vocabularies):
    tokens = Trace.of(vocabularies("llama-bpe").vocabulary, [HELLO], bytes([Origin.GENERATED]), [None])
    message = driver.send(chat := driver.chat(models.speaking("Hi")), "Hi").message
    with pytest.raises(AppError, match="another vocabulary"):
        driver.retry(chat, message, Prefill(tokens))


def test_several_turns_become_named_messages(driver, llama_3):
    chat = driver.chat(llama_3([128006, 62786, 128007, 271, 717, EOT], repeat=True), raw=True, turn_limit=3)
    result = driver.send(chat, "Hi")
    assert [(message.speaker, message.content) for message in chat.branch()[1:]] == [("Alice", "12")] * 3
    assert result.trace.ids.count(EOT) == 3
    chat.change(raw=False, turn_limit=1, sampling=Sampling(max_tokens=1))
    assert (
        driver.send(chat, "More").trace.text().count("<|start_header_id|>Alice<|end_header_id|>\n\n12<|eot_id|>") == 3
    )


def test_a_grammar_shapes_the_reply(driver, smollm):
    assert driver.ask(smollm, "Is water wet?", grammar='root ::= "maybe" | "never"').message.content in (
        "maybe",
        "never",
    )
    as_json = driver.ask(
        smollm,
        'Write {"a": 1} as JSON.',
        grammar=(RESOURCES / "json.gbnf").read_text(),
    )
    assert isinstance(json.loads(as_json.message.content), dict | list)


@pytest.mark.parametrize(
    "grammar",
    ['root ::= "a', "root ::= missing", 'other ::= "a"', 'root ::= root "a"', "root ::= " + "(" * 50_000,
     'root ::= "a"{999999999}', "root ::= <[999999]>", "root ::= [z-a]", 'root ::= "a"{3,1}'],
)  # fmt: skip
def test_a_bad_grammar_is_an_error_not_a_crash(driver, models, grammar):
    model = models.speaking("Hi")
    try:
        error = driver.ask(model, grammar=grammar).reply.stop.text
    except AppError as refusal:
        error = str(refusal)
    assert "grammar" in error
    assert driver.ask(model).message.content == "Hi"


def test_a_prefill_that_the_grammar_forbids_is_refused(driver, models):
    with pytest.raises(AppError, match="grammar does not allow"):
        driver.send(driver.chat(models.speaking("Hi"), grammar='root ::= "a"'), "Hi", prefill="b")
