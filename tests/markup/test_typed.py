import pytest

from desktopchat.markup.lines import Shape, code_at, text_of
from desktopchat.markup.typed import typed_lines


@pytest.mark.parametrize(
    "text", ["**a** _b_ $c$ [d](e) \\* <f>", "  # one\n\n\n1. two ", "it`s\nher`s", "``` ```", "a\n~~~~\nb"]
)
def test_text_without_code_is_as_typed(text):
    assert "\n".join(text_of(line.runs) for line in typed_lines(text)) == text


@pytest.mark.parametrize(
    ("text", "code", "after"),
    [
        ("```py\n  x = `1`\n\n```\nWhy?", "  x = `1`\n", ["Why?"]),
        ("```\nx = 1```\nWhy?", "x = 1", ["Why?"]),
        ("````\n```\nx\n```\n````", "```\nx\n```", []),
        ("~~~\nx\n~~~", "x", []),
        ("```\nnever closed", "never closed", []),
    ],
)
def test_fenced_code(text, code, after):
    lines = typed_lines(text)
    assert code_at(lines, 0) == code
    assert [text_of(line.runs) for line in lines if line.shape is Shape.PLAIN] == after


def test_inline_code():
    (line,) = typed_lines("Use `a`, ``b ` c`` or ```d```")
    assert [run.text for run in line.runs if run.code] == ["a", "b ` c", "d"]
