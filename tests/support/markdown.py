from collections import Counter

from hypothesis import strategies as st

_FRAGMENTS = [
    "text ", "more 🦉", "\n", "\n", "\n\n", "\n\n", "# ", "#tag", "- ", "* ", "1. ", "1. one\n", "7) ", "  ", "    ", "> ",
    "```", "```python\n", "\n```\n", "````\n", "~~~\n", "x = '''a\n", "**", "_", "`", "---\n", "===\n", "\r\n", "\t",
    "| a | b |\n", "|---|:-:|\n", "| a | b |\n|---|---|\n| 1 | 2 |\n",
    "$", "$$", "$$\n", "\\[\n", "\\]", "\\(x\\)", "[l](http://a.b)", "[r]: /x\n",
    "[^1]: ", "[^1]", "- [x] ", "1969. ", "| `a | b` | $c$ | d |\n", "| e<br>f |\n", "שלום ", "__init__",
]  # fmt: skip

# Each {} becomes a word of its own. No letter or digit here is syntax, so all of them must be shown.
_WORDED = [
    "{} ", "{} ", "{}", "\n", "\n", "\n\n", "# ", "- ", "* ", "> ", "  ", "    ", "\t", "\n27. {}\n1969. {}", "- " * 35, "> " * 70,
    "```", "```{} {}\n", "\n```\n", "~~~{}\n", "`", "`{} | {}`", "**", "*", "_", "__", "~~", "---\n", "===\n", "\\", "[", "]", "!",
    "|", "| {} ", "\n| {} | {} |\n|---|---|\n", "| {} | {} | {} |\n", "$", "$$", "${}|{}$", "$$ {} % {} $$", "\\[\n", "\\]",
    "[{}](/ '{}')", "![{}](/)", "[{}]: {}\n", "[^{}]", "\n[^{}]: ", "- [ ] ", "<{}>", "<!-- {} -->", "重要（{}）", "שלום {}",
]  # fmt: skip


@st.composite
def worded_texts(draw):
    """An awkward markdown text, in which nothing is allowed to go missing."""
    first, *rest = "".join(draw(st.lists(st.sampled_from(_WORDED), min_size=3, max_size=30))).split("{}")
    return first + "".join(f"w{number}q{piece}" for number, piece in enumerate(rest))


def letters(text):
    return Counter(filter(str.isalnum, text))


@st.composite
def chunked_texts(draw):
    """The growing prefixes of an awkward markdown text, the whole of it last."""
    text = "".join(draw(st.lists(st.sampled_from(_FRAGMENTS), min_size=5, max_size=40)))
    step = draw(st.integers(1, 9))
    return [text[:end] for end in range(step, len(text), step)] + [text]
