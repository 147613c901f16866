import pytest
from hypothesis import given, settings

from desktopchat.markup import flatten
from desktopchat.markup.highlight import code_lines
from desktopchat.markup.html import to_html
from desktopchat.markup.lines import Shape, code_at
from desktopchat.markup.maths import draw
from desktopchat.markup.parser import markdown
from desktopchat.markup.stream import MarkdownStream
from tests.support.markdown import chunked_texts


def lines(text):
    return MarkdownStream().lines(text)


def formulas(text):
    return [run.formula for line in lines(text) for run in line.runs if run.formula]


@settings(max_examples=500)
@given(chunked_texts())
def test_streaming_gives_what_one_parse_of_the_whole_gives(prefixes):
    stream = MarkdownStream()
    for text in prefixes:
        assert stream.lines(text) == flatten.Flattener(markdown().parse(text)).lines


@pytest.mark.parametrize("unit", ["A paragraph.\n\n", "1. An item\n", "```\ncode\n```\n"])
def test_only_the_end_is_parsed_again(monkeypatch, unit):
    stream, parsed, parse = MarkdownStream(), [], markdown().parse
    monkeypatch.setattr(markdown(), "parse", lambda text: parsed.append(len(text)) or parse(text))
    for count in range(1, 200):
        result = stream.lines(unit * count)
    assert max(parsed) <= 3 * len(unit)
    assert result[-1].bullet in ("", "199.")


@pytest.mark.parametrize(
    "text", ["Tea is $3, cake is $7", "From $5-$10", "$HOME/$USER", "See \\[1\\]", "`$x$`", "\\$x\\$"]
)
def test_dollars_and_brackets_that_are_not_maths(text):
    assert formulas(text) == []


def test_each_way_to_write_maths():
    text = "$a$, \\(b\\), $$c$$ and \\[d = 1\\]:\n$$\ne\n- f\n$$\n- \\[\n  g\n  \\]"
    assert formulas(text) == ["a", "b", "c", "d = 1", "e\n- f", "g"]


def test_a_fence_inside_a_longer_fence_is_one_block():
    result = lines("````md\n```py\nx\n```\n````")
    assert [line.shape for line in result].count(Shape.CODE_HEADER) == 1
    assert code_at(result, 0) == "```py\nx\n```"


def test_a_long_string_keeps_its_colour_across_pieces():
    result = code_lines('x = """\n' + "if text\n\n" * 60 + '"""\nif x: pass\n', "Python")
    assert {run.syntax for line in result[1:-1] for run in line.runs} == {"string"}
    assert result[-1].runs[0].syntax == "keyword"


def test_malformed_maths_is_not_drawn():
    assert draw("\\frac{1}{", True) is None
    assert draw("\\begin{aligned} a &= b \\\\ c &= d \\end{aligned}", False).below_baseline > 0


def test_html_escapes_everything_and_links_only_to_the_web():
    html = to_html(
        '<script>x</script> [a](javascript:x) [b](ftp://h) ![c](/etc/hosts) $\\text{<b>}$\n\n```"><i>\n<u>\n```'
    )
    assert not any(part in html for part in ("<script", "href", "<b>", "<i>", "<u>", 'src="/'))
