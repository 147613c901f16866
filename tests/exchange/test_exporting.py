from html.parser import HTMLParser

import pytest
from pypdf import PdfWriter

from desktopchat.core.chat import Chat, Message, Reply
from desktopchat.core.errors import AppError
from desktopchat.core.files import is_safe_file_name, safe_file_name
from desktopchat.core.settings import Options
from desktopchat.core.tree import WholeChat
from desktopchat.exchange.attachments import read_attachment
from desktopchat.exchange.exporting import FORMATS, write_file
from desktopchat.markup.parser import markdown
from desktopchat.ui.pdf import write_pdf


def chat_of(question, answer, title="Title", reasoning="", model=""):
    first = Message.of("user", question)
    second = Message.of("assistant", answer, reasoning, parent=first.id, reply=Reply(model))
    return WholeChat(Chat(title=title, leaf=second.id, options=Options(system_prompt=question)), [first, second])


def test_html_is_self_contained_whatever_the_chat_holds():
    attack = '</p><script>x</script><img src="http://h/a"> ![a](http://h/b) <a onclick="x">'
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed("".join(FORMATS["html"].write([chat_of(attack, f"{attack} $x^2$", attack, attack, attack)])))
    assert not {"script", "link", "iframe"} & {tag for tag, _ in elements}
    assert not any(name.startswith("on") for _, attributes in elements for name in attributes)
    assert [attributes["src"][:15] for _, attributes in elements if "src" in attributes] == ["data:image/svg+"]


def test_an_unfinished_code_block_does_not_swallow_the_next_chat():
    text = "".join(FORMATS["markdown"].write([chat_of("Q", "```py\nx ="), chat_of("Q", "A", "<i>Second</i>")]))
    assert "<h1>&lt;i&gt;Second&lt;/i&gt;</h1>" in markdown().render(text)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    def failing():
        yield "new"
        raise AppError("Failed.")

    (folder := tmp_path / "out").mkdir()
    (folder / "chat.md").write_text("old")
    with pytest.raises(AppError):
        write_file(folder / "chat.md", failing())
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("chat.md", "old")]


@pytest.mark.parametrize(
    ("title", "name"),
    [("../../etc/passwd", "etc passwd"), ('a<b>:"c"|?*\\d', "a b c d"), ("CON", "_CON"), ("nul.txt", "_nul.txt"),
     ("...", "chat"), ("ends. ", "ends"), ("one\ntwo\0", "one two"), ("🦉" * 100, "🦉" * 30)],
)  # fmt: skip
def test_suggested_names_are_safe_everywhere(title, name):
    assert safe_file_name(title) == name
    assert is_safe_file_name(name)


def test_a_pdf_gives_its_text_or_says_that_it_has_none(qapp, tmp_path):
    write_pdf(tmp_path / "chat.PDF", [chat_of("Pelican", "**Walrus**\n\n" * 100)])
    words = read_attachment(tmp_path / "chat.PDF").text.split()
    assert (words.count("Pelican"), words.count("Walrus")) == (2, 100)
    (blank := PdfWriter()).add_blank_page(100, 100)
    blank.write(tmp_path / "scan.pdf")
    (tmp_path / "broken.pdf").write_bytes(b"%PDF-1.4 nothing")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\0\0")
    for name, reason in (
        ("scan.pdf", "has no text"),
        ("broken.pdf", "not a readable PDF"),
        ("photo.png", "not UTF-8 text"),
    ):
        with pytest.raises(AppError, match=reason):
            read_attachment(tmp_path / name)
