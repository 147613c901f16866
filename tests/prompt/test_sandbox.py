from contextlib import closing
from datetime import date

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from desktopchat.core.errors import TemplateError
from desktopchat.prompt import sandbox as sandboxing
from desktopchat.prompt.sandbox import Sandbox

MESSAGES = [{"role": "user", "content": "é <b> 'x'"}, {"role": "assistant", "content": "two"}]


@pytest.fixture(scope="module")
def render():
    with closing(Sandbox()) as sandbox:
        yield lambda source: sandbox.render(source, {"messages": MESSAGES})


@pytest.mark.parametrize(
    "source",
    [
        "{{ strftime_now('%d %b %Y') }}",
        "{% for m in messages %}{{ m.content }}{% break %}{% endfor %}",
        "{% for m in messages %}\n  {% generation %}\n{% set x = 1 %}{{ m.role }}\n  {% endgeneration %}\n{{ x }}{% endfor %}\n",
        "{{ messages | tojson }} {{ messages[0] | tojson(indent=2, sort_keys=true, ensure_ascii=true) }}",
        "{{ 2 ** 3 }} {{ '-' * 3 }} {{ messages[0].missing }} {{ messages[0]._private is defined }}",
    ],
)
def test_templates_render_as_in_transformers(render, source):
    assert render(source) == render_jinja_template([MESSAGES], chat_template=source)[0][0]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{% if %}", "Expected an expression"),
        ("{{ ''.__class__.__mro__ }}", "Python internals"),
        ("{{ messages.__class__ }}", "Python internals"),
        ("{{ cycler.__init__.__globals__.os.system('exit') }}", "Python internals"),
        ("{{ messages | attr('__class__') }}", "Python internals"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'pyproject.toml' %}", "no loader"),
        ("{{ raise_exception('No thanks') }}", "No thanks"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "did not finish"),
        ("{{ [1] | slice(99999999999) | max }}", "did not finish"),
        ("{{ 9 ** (9 ** 9) }}", "did not finish"),
        ("{% for a in range(99999) %}{{ 'x' * 9999 }}{% endfor %}", "writes more than"),
        ("{{ 'x'.ljust(10 ** 18) }}", "too much memory"),
        ("{{ 'x' | center(10 ** 18) }}", "too much memory"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
    ],
)
def test_a_bad_template_fails_at_its_line_and_the_next_one_works(render, line, reason):
    with pytest.raises(TemplateError, match=reason) as caught:
        render(f"first\n{{{{ 'second' }}}}\n{line}\nlast")
    assert caught.value.line == 3
    assert render("{{ messages[1].content }}") == "two"


def test_memory_that_the_system_has_granted_is_limited_too(render, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TemplateError, match="too much memory"):
        patch.setattr(sandboxing, "MEMORY_BYTES", 100 << 20)
        patch.setattr(sandboxing, "SECONDS", 60)
        render("{% set x = 'x'.ljust(200 * 10 ** 6) %}{{ [1] | slice(99999999999) | max }}")
    assert render("{{ messages[1].content }}") == "two"


def test_a_date_can_go_without_its_leading_zeros(render):
    before, text, after = date.today(), render("{{ strftime_now('%-d/%-m %%-d') }}"), date.today()
    assert text in {f"{day.day}/{day.month} %-d" for day in (before, after)}


def test_a_large_template_has_time_to_compile(render):
    assert render("{% if messages[0].role == 'user' %}{{ messages | length }}{% endif %}" * 5000) == "2" * 5000
