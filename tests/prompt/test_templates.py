"""The bundled templates, the simple form, and the 82 real templates that ship with the engine's source."""

import re
from datetime import date

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from desktopchat.core.errors import TemplateError
from desktopchat.core.settings import ModelSettings, TemplateForm
from desktopchat.prompt import catalogue
from desktopchat.prompt.form import to_jinja
from tests.support.fetched import real_templates

GOLDEN = {
    "alpaca": "S\n\n### Instruction:\nU\n\n### Response:\nA</s>\n\n### Instruction:\nV\n\n### Response:\n",
    "chatml": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
    "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n",
    "command-r": "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>S<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|USER_TOKEN|>U"
    "<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>A<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|>"
    "<|USER_TOKEN|>V<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
    "deepseek": "S<｜User｜>U<｜Assistant｜>A<｜end▁of▁sentence｜><｜User｜>V<｜Assistant｜>",
    "gemma": "<start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"
    "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n",
    "gemma-4": "<|turn>system\nS<turn|>\n<|turn>user\nU<turn|>\n<|turn>model\nA<turn|>\n<|turn>user\nV<turn|>\n"
    "<|turn>model\n<|channel>thought\n<channel|>",
    "granite": "<|start_of_role|>system<|end_of_role|>S<|end_of_text|>\n<|start_of_role|>user<|end_of_role|>U"
    "<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>A<|end_of_text|>\n<|start_of_role|>user<|end_of_role|>V"
    "<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>",
    "harmony": "<|start|>system<|message|>Current date: TODAY\n\nReasoning: medium\n\n# Valid channels: analysis, "
    "commentary, final.<|end|><|start|>developer<|message|># Instructions\n\nS<|end|><|start|>user<|message|>U<|end|>"
    "<|start|>assistant<|channel|>final<|message|>A<|end|><|start|>user<|message|>V<|end|><|start|>assistant",
    "llama-2": "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A</s><s>[INST] V [/INST]",
    "llama-3": "<|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nU"
    "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|><|start_header_id|>user<|end_header_id|>"
    "\n\nV<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
    "llama-4": "<|header_start|>system<|header_end|>\n\nS<|eot|><|header_start|>user<|header_end|>\n\nU<|eot|>"
    "<|header_start|>assistant<|header_end|>\n\nA<|eot|><|header_start|>user<|header_end|>\n\nV<|eot|>"
    "<|header_start|>assistant<|header_end|>\n\n",
    "mistral": "[INST] S\n\nU [/INST] A</s>[INST] V [/INST]",
    "mistral-v3": "[INST]U[/INST]A</s>[INST]S\n\nV[/INST]",
    "mistral-v7": "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U[/INST]A</s>[INST]V[/INST]",
    "phi-3": "<|system|>\nS<|end|>\n<|user|>\nU<|end|>\n<|assistant|>\nA<|end|>\n<|user|>\nV<|end|>\n<|assistant|>\n",
    "phi-4": "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|>U<|im_end|><|im_start|>assistant"
    "<|im_sep|>A<|im_end|><|im_start|>user<|im_sep|>V<|im_end|><|im_start|>assistant<|im_sep|>",
    "plain": "S\n\nUser: U\n\nAssistant: A\n\nUser: V\n\nAssistant:",
    "vicuna": "S USER: U ASSISTANT: A</s>USER: V ASSISTANT:",
    "zephyr": "<|system|>\nS</s>\n<|user|>\nU</s>\n<|assistant|>\nA</s>\n<|user|>\nV</s>\n<|assistant|>\n",
}
CHAT = [("system", "Be brief."), ("user", "Hi there"), ("assistant", "Hello."), ("user", "And <b>now</b>?")]
# Speech models, and a translator that takes language codes in place of messages.
NOT_FOR_CHAT = re.compile(r"-tts$|translategemma")


def by_transformers(source):
    messages = [{"role": role, "content": content} for role, content in CHAT]
    tokens = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}
    try:
        return render_jinja_template([messages], chat_template=source, add_generation_prompt=True, **tokens)[0][0]
    except Exception:
        return None


@pytest.mark.parametrize("name", catalogue.bundled_names())
def test_each_bundled_template_writes_its_format(prompt_of, name):
    expected = "<s>" + GOLDEN[name].replace("TODAY", date.today().isoformat())
    assert prompt_of("llama-spm", name, "U", "A", "V", system="S").text == expected


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("chatml", "Qwen-Qwen2.5-7B-Instruct"), ("gemma", "google-gemma-2-2b-it"), ("gemma-4", "google-gemma-4-31B-it"),
     ("granite", "ibm-granite-granite-4.0"), ("mistral-v3", "mistralai-Mistral-Nemo-Instruct-2407"),
     ("mistral-v7", "unsloth-mistral-Devstral-Small-2507"), ("phi-3", "microsoft-Phi-3.5-mini-instruct")],
)  # fmt: skip
def test_bundled_templates_agree_with_their_publishers(prompt_of, ours, theirs):
    ids = [prompt_of("llama-spm", t, "U", "A", "V", system="S").ids for t in (ours, real_templates()[theirs])]
    assert ids[0] == ids[1]


def test_real_templates_render_as_transformers_renders_them(prompt_of):
    expected = {name: text for name, source in real_templates().items() if (text := by_transformers(source))}
    assert (len(real_templates()), len(expected)) == (82, 71)
    for name, text in expected.items():
        turns = [content for _, content in CHAT[1:]]
        ours = prompt_of("qwen2", real_templates()[name], *turns, system=CHAT[0][1]).text
        # A template may write the time of day.
        assert ours in (text, by_transformers(real_templates()[name])), name


def test_the_other_real_templates_work_or_say_why_not(prompt_of):
    others = {name: source for name, source in real_templates().items() if not by_transformers(source)}
    assert len(others) == 11
    for name, source in others.items():
        if NOT_FOR_CHAT.search(name):
            with pytest.raises(TemplateError, match=r"The template failed at line \d+: "):
                prompt_of("qwen2", source, "Hi there")
        else:
            text = prompt_of("qwen2", source, *(content for _, content in CHAT[1:]), system=CHAT[0][1]).text
            assert all(content in text for _, content in CHAT), name


@pytest.mark.parametrize(
    ("name", "options"),
    [("Qwen-Qwen3-0.6B", ("on", "off")), ("google-gemma-4-31B-it", ("on", "off")),
     ("openai-gpt-oss-120b", ("low", "medium", "high")), ("Qwen-Qwen2.5-7B-Instruct", ())],
)  # fmt: skip
def test_thinking_is_offered_where_the_template_has_it(formatter_of, prompt_of, name, options):
    source = real_templates()[name]
    assert formatter_of("qwen2", source).report(ModelSettings()).thinking_options == options
    assert len({prompt_of("qwen2", source, "Hi", thinking=option).text for option in options}) == len(options)


def test_the_form_does_what_llama_cpps_prefix_options_do(prompt_of):
    form = TemplateForm("<<", ">>", "[INST] ", " [/INST]", " ", "</s>", bos_before_user=True)
    assert prompt_of("llama-spm", to_jinja(form), "Hi", "Hello there", "Bye").ids == (
        prompt_of("llama-spm", "llama-2", "Hi", "Hello there", "Bye").ids
    )


def test_the_forms_fields_are_text_not_jinja(prompt_of):
    form = TemplateForm(user_prefix='{{ 1 }} "\\n 🦉\t', user_suffix="\r\n{% x %}", assistant_prefix="Bot: ")
    assert prompt_of("qwen2", to_jinja(form), "Hi").text == '{{ 1 }} "\\n 🦉\tHi\r\n{% x %}Bot:'
