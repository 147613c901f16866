import pytest

from desktopchat.core.events import Remedy
from desktopchat.core.settings import OWN_TEMPLATE, ModelSettings
from desktopchat.prompt import catalogue
from tests.support.fetched import real_templates
from tests.support.models import CONTROL, HARMONY


@pytest.fixture
def check(formatter_of):
    return lambda vocabulary, template=None: formatter_of(vocabulary, template).report(ModelSettings())


def codes(checked):
    return {finding.code: finding.repaired for finding in checked.findings}


@pytest.mark.parametrize(
    ("vocabulary", "template"),
    [("qwen2", None), ("gemma-4", None), ("llama-bpe", "llama-3"), ("phi-3", "phi-3"),
     *(("llama-spm", name) for name in ("llama-2", "mistral", "vicuna", "alpaca", "zephyr"))],
)  # fmt: skip
def test_a_healthy_model_shows_nothing(check, vocabulary, template):
    checked = check(vocabulary, template)
    assert (checked.usable, checked.findings, checked.stop_texts) == (True, (), ())


def test_a_missing_template_is_a_labelled_guess(check, models):
    by_markers = check("llama-bpe")
    assert (by_markers.template.name, codes(by_markers)) == ("llama-3", {"no-template": True})
    assert "guess" in by_markers.findings[0].message
    assert check(models.scripted("llama-spm", [], name="vicuna-7b-v1.5")).template.name == "vicuna"


def test_a_base_model_is_named_as_one_and_offered_raw_completion(check):
    checked = check("llama-spm")
    assert (checked.template.name, checked.findings[0].remedy) == ("plain", Remedy.RAW_COMPLETION)
    assert "base model" in checked.findings[0].message
    assert checked.stop_texts == ("\n\nUser:",)


def test_chatml_on_llama_2_is_foreign_and_still_stops(check):
    checked = check("llama-spm", "chatml")
    assert codes(checked) == {"foreign-markers": False}
    assert checked.findings[0].template == "llama-2"
    assert checked.stop_texts == ("<|im_end|>",)


def test_the_models_own_template_is_offered_back(check):
    assert check("qwen2", "llama-3").findings[0].template == OWN_TEMPLATE


def test_a_broken_template_in_the_file_gives_way_to_a_guess(check, models):
    checked = check(models.scripted("llama-bpe", [], template="\n{% for %}"))
    assert (checked.usable, checked.template.name, codes(checked)) == (True, "llama-3", {"template-error": True})
    assert "line 2" in checked.findings[0].message


def test_a_broken_template_that_the_user_chose_is_not_replaced(check):
    checked = check("qwen2", "{% for %}")
    assert (checked.usable, codes(checked)) == (False, {"template-error": False})


def test_repairs_are_reported(check):
    doubled = "{{ bos_token }}" + catalogue.bundled("llama-3").source
    assert codes(check("llama-bpe", doubled)) == {"double-bos": True}
    assert codes(check("phi-3")) == {"system-unsupported": True}


@pytest.mark.parametrize(
    "source",
    [
        catalogue.bundled("llama-3").source.replace("<|eot_id|>", "<|done|>"),
        "{% for m in messages %}{{ m.content }}\n<|done|>{% endfor %}{{ eos_token if not add_generation_prompt }}",
        "{% for m in messages %}<|start_header_id|>{{ m.content }}<|done|>{% endfor %}<|start_header_id|>",
        "{% for m in messages %}{{ '<|done|>' if m.role == 'user' else '<|start_header_id|>' }}{{ m.content }}{% endfor %}",
    ],
)
def test_the_token_that_ends_a_turn_joins_the_stop_set(check, models, source):
    checked = check(models.scripted("llama-bpe", [], renamed={128020: ("<|done|>", CONTROL)}), source)
    assert codes(checked) == {"turn-end-not-eog": True}
    assert list(checked.stop_ids) == [128001, 128009, 128020]


@pytest.mark.parametrize("name", ["openai-gpt-oss-120b", "llm-jp-llm-jp-4.1-8b-thinking"])
def test_harmonys_end_is_not_a_stop(check, models, name):
    checked = check(models.scripted("llama-bpe", [], renamed=HARMONY), real_templates()[name])
    assert "<|return|>" in checked.stop_ids.values()
    assert "<|end|>" not in checked.stop_ids.values()


def test_the_user_can_change_the_stop_set(formatter_of):
    settings = ModelSettings(added_stop_ids=(13, 10**9), removed_stop_ids=(128247,))
    assert formatter_of("qwen2", None).stop_ids(settings) == {13, 151643, 151645}


def test_a_missing_pre_tokenizer_is_repaired_where_it_is_certain(check, prompt_of, models):
    model = models.scripted("llama-bpe", [], "llama-3", values={"tokenizer.ggml.pre": None})
    assert codes(check(model)) == {"missing-pre-tokenizer": True}
    assert prompt_of(model, None, "3333 + 777\n\nI'M").ids == prompt_of("llama-bpe", "llama-3", "3333 + 777\n\nI'M").ids
    assert codes(check("aquila"))["missing-pre-tokenizer"] is False
