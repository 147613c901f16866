import pytest
from hypothesis import given, settings

from desktopchat.markup import flatten
from desktopchat.markup.highlight import code_lines
from desktopchat.markup.html import to_html
from desktopchat.markup.lines import Shape, code_at, text_of
from desktopchat.markup.parser import markdown
from desktopchat.markup.plain import searchable_text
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


def test_html_escapes_everything_and_links_only_to_the_web():
    html = to_html(
        lines('<script>x</script> [a](javascript:x) [b](ftp://h) ![c](/etc/hosts) $\\text{<b>}$\n\n```"><i>\n<u>\n```')
    )
    assert not any(part in html for part in ("<script", "href", "<b>", "<i>", "<u>", 'src="/'))


@pytest.mark.parametrize(
    ("written", "shown"),
    [("1969. 1989. 2001.", None), ("3. 2. 1.", None), ("1. 2. 2. 4.", None), ("7) 7)", None), ("1. 1. 1.", "1. 2. 3.")],
)
def test_numbers_stay_as_written(written, shown):
    result = lines("".join(f"{number} item\n" for number in written.split()))
    assert " ".join(line.bullet for line in result) == (shown or written)


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| `x | y` | or |", ["x | y", "or"]),
        ("| `x \\| y` | a \\| b |", ["x | y", "a | b"]),
        ("| $P(R|S)$ | $|z|$ |", ["$P(R|S)$", "$|z|$"]),
        ("| $P(R\\|S)$ | $\\|z\\|$ |", ["$P(R|S)$", "$\\|z\\|$"]),
        ("| P(R|S) | chance |", ["P(R|S)", "chance"]),
        ("|5$|6$|", ["5$", "6$"]),
        ("| ` | `x` |", ["`", "x"]),
        ("| one | two | three |", ["one", "two | three"]),
        ("| one |", ["one", ""]),
        ("| salt<br>oil<BR/>egg | `<br>` |", ["salt\noil\negg", "<br>"]),
    ],
)
def test_cells_are_whole(row, cells):
    (line,) = lines(f"| `a|b` | c |\n|---|---|\n{row}")
    assert [[text_of(cell) for cell in each] for each in line.table.rows] == [["a|b", "c"], cells]


@pytest.mark.parametrize("marker", ["- ", "1. ", "> "])
def test_deep_nesting_gets_flatter_and_loses_nothing(marker):
    prefix = marker if marker == "> " else " " * len(marker)
    result = lines("".join(f"{prefix * depth}{marker}item{depth}\n" for depth in range(80)) + "\nAfter")
    assert " ".join(text_of(line.runs) for line in result).split() == [*(f"item{n}" for n in range(80)), "After"]


@pytest.mark.parametrize(
    "text",
    ["2*3*4", "a*b + c*d", "(a+b)*(c+d)*(e)", "x**2 + y**2", "a**b + c**d", "2**3**4", "2*-3*x", "计算2*3*4的值",
     "__init__.py", "pkg/__about__.py", 'if __name__ == "__main__":', "__FILE__", "src/**/*.py or lib/**/*.js",
     "handlers[0](event)", "use [^0-9] or x[^abc]+", "the <br> tag"],
)  # fmt: skip
def test_arithmetic_and_names_stay_as_written(text):
    (line,) = lines(text)
    assert text_of(line.runs) == text
    assert not any(run.bold or run.italic or run.raised or run.link for run in line.runs)


@pytest.mark.parametrize(
    ("text", "stressed"),
    [
        ("**注意（大切）**です。まず**「保存」**を押す。", ["注意（大切）", "「保存」"]),
        ("**결론(요약)**은", ["결론(요약)"]),
        ("**Note:**read, un**believ**able, __this__", ["Note:", "believ", "this"]),
        ("*so 2*3 is 6* and **1**st, ***both***", ["so 2*3 is 6", "1", "both"]),
    ],
)
def test_emphasis_is_on_the_words_that_were_meant(text, stressed):
    assert [run.text for run in lines(text)[0].runs if run.bold or run.italic] == stressed


def test_tasks_and_footnotes():
    result = lines("- [ ] wash\n- [x] dry[^1][^tip]\n\n1. [x] fold\n\n[^1]: Outside.\n\n    In the sun.\n[^tip]: Pegs.")
    assert [(line.bullet, text_of(line.runs)) for line in result] == [
        ("☐", "wash"), ("☑", "dry[1][tip]"), ("1.", "☑ fold"), ("[1]", "Outside."), ("", "In the sun."), ("[tip]", "Pegs."),
    ]  # fmt: skip
    assert [run.text for run in result[1].runs if run.raised] == ["[1]", "[tip]"]


@pytest.mark.parametrize(
    ("text", "expected"), [("שלום עולם", True), ("Python היא שפה", True), ("שלום means peace", False), ("café", False)]
)
def test_most_words_decide_the_direction(text, expected):
    assert lines(text)[0].is_right_to_left is expected


def test_a_fence_keeps_all_of_its_title():
    header, code = lines("```python title=app.py\npass\n```")
    assert (text_of(header.runs), code.runs[0].syntax) == ("python title=app.py", "keyword")


def test_rows_past_the_limit_are_text():
    table, rest = lines("|h" * 100 + "|\n" + "|-" * 100 + "|\n" + "".join(f"row{n}\n" for n in range(300)))
    assert len(table.table.rows) == 200
    assert searchable_text([table, rest]).split()[100:] == [f"row{n}" for n in range(300)]
