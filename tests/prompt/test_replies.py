"""The reply parser, fed one id at a time."""

import pytest

from desktopchat.core.chat import Message
from desktopchat.core.settings import Options
from desktopchat.core.tokens import Place
from desktopchat.prompt.markers import Markers
from tests.support.fetched import real_templates
from tests.support.models import HARMONY, USER_DEFINED

THINK = {151650: ("<think>", USER_DEFINED), 151651: ("</think>", USER_DEFINED)}
OPENS_THINKING = "{{ messages[-1].content }}<|im_start|>assistant\n<think>\n"


@pytest.fixture
def parse(formatter_of, vocabularies):
    """Markers in `real` are tokens; those in `spelled` are not. Returns the parser and all that it showed."""

    def parse(source, template, real="", spelled="", user="Hi", **fields):
        vocabulary, formatter, options = (
            vocabularies(source).vocabulary,
            formatter_of(source, template),
            Options(**fields),
        )
        parser = formatter.parser(options, formatter.prompt(options, [Message.of("user", user)]))
        texts, markers = Markers(vocabulary.markers).split(real)
        shown = []
        for text, marker in zip([*texts, spelled], [*markers, None, None], strict=True):
            # A character at a time is the hardest way to split it.
            tokens = [token for character in text for token in vocabulary.encode_text(character, Place.AFTER_TEXT)]
            for token in tokens + [marker] * (marker is not None):
                parser.feed(token)
                shown.append(parser.content)
        parser.finish()
        return parser, shown

    return parse


@pytest.fixture(params=["by id", "spelled"])
def thinker(request, models):
    return models.scripted("qwen2", [], renamed=THINK) if request.param == "by id" else "qwen2"


@pytest.mark.parametrize(
    ("template", "reply"),
    [(OPENS_THINKING, "add them</think>Twelve"), ("chatml", "\n<think>\nadd them\n</think>\n\nTwelve")],
)
def test_reasoning_is_split_from_the_answer_while_streaming(parse, thinker, template, reply):
    parser, shown = parse(thinker, template, reply)
    assert (parser.reasoning, parser.content) == ("add them", "Twelve")
    assert all("Twelve".startswith(text) for text in shown)


def test_a_spelled_tag_is_text_where_the_vocabulary_has_the_token(parse, models):
    parser, _ = parse(models.scripted("qwen2", [], renamed=THINK), "chatml", spelled="<think>a</think>b")
    assert (parser.reasoning, parser.content) == ("", "<think>a</think>b")


def test_reasoning_that_was_never_opened_is_moved_when_it_closes(parse, models):
    parser, _ = parse(models.scripted("qwen2", [], renamed=THINK), "chatml", "add them</think>Twelve")
    assert (parser.reasoning, parser.content) == ("add them", "Twelve")


@pytest.mark.parametrize(
    "answer", ["Use `<think>` to open it, and `</think>` to close.", "It ends at </think>, you see."]
)
@pytest.mark.parametrize("reasoning", ["", "<think>hm</think>"])
def test_a_real_tag_inside_an_answer_is_text(parse, models, reasoning, answer):
    parser, _ = parse(models.scripted("qwen2", [], renamed=THINK), "chatml", reasoning + answer)
    assert (parser.reasoning, parser.content) == ("hm" * bool(reasoning), answer)


@pytest.mark.parametrize("reply", ["Use <think> tags</think>.", "<thin", "  indented", "<"])
def test_an_answer_that_only_resembles_reasoning_is_kept_whole(parse, reply):
    assert parse("qwen2", "chatml", reply, user="<think>")[0].content == reply


def test_gemma_4s_channel_is_reasoning(parse):
    parser, _ = parse("gemma-4", None, "<|channel>thought\nadd them\n<channel|>Twelve", thinking="on")
    assert (parser.reasoning, parser.content) == ("add them", "Twelve")
    assert parse("gemma-4", None, "Twelve")[0].content == "Twelve"


def test_harmonys_channels_are_stored_apart(parse, models):
    reply = "<|channel|>analysis<|message|>add them<|end|><|start|>assistant<|channel|>final<|message|>Twelve"
    parser, shown = parse(
        models.scripted("llama-bpe", [], renamed=HARMONY), real_templates()["openai-gpt-oss-120b"], reply
    )
    assert (parser.reasoning, parser.content) == ("add them", "Twelve")
    assert all("Twelve".startswith(text) for text in shown)


def test_no_part_of_a_stop_text_is_ever_shown(parse):
    parser, shown = parse("qwen2", "chatml", "one ST two STOP three", stop_texts=("STOP", "never"))
    assert (parser.content, parser.stop_text) == ("one ST two ", "STOP")
    assert all("one ST two ".startswith(text) for text in shown)


def test_a_stop_text_that_names_a_token_matches_only_that_token(parse):
    stops = {"stop_texts": ("<|im_start|>user",)}
    assert parse("qwen2", "chatml", "a<|im_start|>user b", **stops)[0].content == "a"
    assert parse("qwen2", "chatml", spelled="a<|im_start|>user b", **stops)[0].content == "a<|im_start|>user b"


def test_the_space_that_belongs_to_the_template_is_not_part_of_the_answer(parse):
    assert parse("llama-spm", "llama-2", "  Hello")[0].content == " Hello"
