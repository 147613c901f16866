from hypothesis import strategies as st

_FRAGMENTS = [
    "text ", "more 🦉", "\n", "\n", "\n\n", "\n\n", "# ", "#tag", "- ", "* ", "1. ", "1. one\n", "7) ", "  ", "    ", "> ",
    "```", "```python\n", "\n```\n", "````\n", "~~~\n", "x = '''a\n", "**", "_", "`", "---\n", "===\n", "\r\n", "\t",
    "| a | b |\n", "|---|:-:|\n", "| a | b |\n|---|---|\n| 1 | 2 |\n",
    "$", "$$", "$$\n", "\\[\n", "\\]", "\\(x\\)", "[l](http://a.b)", "[r]: /x\n",
]  # fmt: skip


@st.composite
def chunked_texts(draw):
    """The growing prefixes of an awkward markdown text, the whole of it last."""
    text = "".join(draw(st.lists(st.sampled_from(_FRAGMENTS), min_size=5, max_size=40)))
    step = draw(st.integers(1, 9))
    return [text[:end] for end in range(step, len(text), step)] + [text]
