"""Turns the simple form into Jinja."""

import json

from desktopchat.core.settings import TemplateForm


def to_jinja(form: TemplateForm) -> str:
    def literal(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def turn(prefix: str, suffix: str) -> str:
        return f"        {{{{- {literal(prefix)} + message.content + {literal(suffix)} -}}}}"

    lines = [
        "{%- for message in messages -%}",
        "    {%- if message.role == 'system' -%}",
        turn(form.system_prefix, form.system_suffix),
        "    {%- elif message.role == 'user' -%}",
        *(["        {{- bos_token -}}"] if form.bos_before_user else []),
        turn(form.user_prefix, form.user_suffix),
        "    {%- else -%}",
        turn(form.assistant_prefix, form.assistant_suffix),
        "    {%- endif -%}",
        "{%- endfor -%}",
        "{%- if add_generation_prompt -%}",
        # A model writes the space before a word as part of that word's token.
        f"    {{{{- {literal(form.assistant_prefix.removesuffix(' '))} -}}}}",
        "{%- endif -%}",
    ]
    return "\n".join(lines) + "\n"
