import pytest
from hypothesis import given, settings
from PySide6.QtCore import QEvent, QPoint, Qt
from PySide6.QtGui import QDesktopServices, QHelpEvent, QTextCursor, QTextDocument
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel, QToolTip

from desktopchat.core.settings import Hardware
from desktopchat.markup.stream import MarkdownStream
from desktopchat.ui import theme
from desktopchat.ui.transcript.document import DocumentWriter
from tests.support.chats import stored_chat
from tests.support.markdown import chunked_texts
from tests.support.user import Key


@pytest.fixture
def show(user, folders):
    def show(reply):
        stored_chat(folders, "Question", reply)
        return user.start().view().body

    return show


def middle_of(body, text, occurrence=0):
    cursor = body.occurrences(text)[occurrence]
    cursor.setPosition((cursor.selectionStart() + cursor.selectionEnd()) // 2)
    return body.cursorRect(cursor).center()


def click_text(body, text, occurrence=0):
    QTest.mouseClick(body.viewport(), Qt.MouseButton.LeftButton, pos=middle_of(body, text, occurrence))


def images_in(body):
    return body.document().toRawText().count("\ufffc")


@pytest.mark.parametrize(
    "text", ["<sighs> try Vec<u8>", "Tea is $3, cake is $7", "<img src='x'><b>bold</b> <!-- hm -->"]
)
def test_every_character_shows(user, folders, text):
    stored_chat(folders, text, text)
    assert user.start().shown_text(0) == user.shown_text(1) == text


def test_an_image_is_named_and_never_loaded(show, hub):
    body = show(f"![a]({hub.url}/a.png) ![b]({__file__}) ![c](file:///etc/hosts)")
    body.grab()
    assert body.toPlainText().startswith("[image: a] [image: b] ")
    assert (images_in(body), hub.requests) == (0, [])


def test_links_show_their_address_and_only_web_links_open(show, monkeypatch):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda address: opened.append(address.toString()))
    body = show("[good one](https://example.com/a?b=1&c=2) and [bad one](smb://host/share) and [local one](/etc/hosts)")
    point = middle_of(body, "good one")
    QApplication.sendEvent(body.viewport(), QHelpEvent(QEvent.Type.ToolTip, point, body.mapToGlobal(point)))
    assert "https://example.com/a?b=1&amp;c=2" in QToolTip.text()
    for text in ("good one", "bad one", "local one"):
        click_text(body, text)
    assert opened == ["https://example.com/a?b=1&c=2"]


def test_code_is_copied_byte_for_byte(user, show):
    first, second = "grep '\\(ab\\)' notes\n\t$x$  \n\n\u00a0🦉", "```python\nprint(1)\n```"
    body = show(f"🦉\n```bash\n{first}\n```\n\n````markdown\n{second}\n````")
    assert len(body.occurrences("Copy")) == 2
    for occurrence, source in enumerate((first, second)):
        click_text(body, "Copy", occurrence)
        assert user.clipboard == source


def test_formulas_are_drawn_and_copy_as_their_source(user, show):
    body = show(
        "🦉 $a^2$ and \\(b_1\\), not $\\frac{1}{$\n\n| h |\n|---|\n| $c$ |\n\n\\[\nx = \\frac{1}{2}\n\\]\n\n```\ncode\n```"
    )
    user.settle()
    assert images_in(body) == 4
    body.selectAll()
    body.copy()
    assert user.clipboard.startswith("🦉 $a^2$ and \\(b_1\\), not $\\frac{1}{$\n")
    assert user.clipboard.endswith("\\[\nx = \\frac{1}{2}\n\\]\ncode")


def test_a_reply_gets_its_full_height_after_a_resize(user, show):
    body = show("word " * 300)
    user.window.resize(700, 600)
    user.settle()
    assert body.document().size().height() <= body.height() == body.parentWidget().height()


def test_scrolling_up_or_selecting_holds_the_view_during_a_reply(user, models):
    user.start(models.speaking("la ", "di ", "da.\n\n", repeat=True)).chat.change(hardware=Hardware(context=10**6))
    user.send_and_watch("Sing")
    transcript, body = user.page.transcript, user.view().body
    bar = transcript.verticalScrollBar()

    def let_it_grow():
        before = bar.maximum()
        user.wait(lambda: bar.maximum() > before + 1000)

    let_it_grow()
    assert bar.value() == bar.maximum()
    user.press(Key.Key_PageUp, transcript)
    place = bar.value()
    let_it_grow()
    assert bar.value() == place
    user.click("Go to the latest message")
    cursor = body.textCursor()
    cursor.movePosition(QTextCursor.MoveOperation.End)
    cursor.movePosition(QTextCursor.MoveOperation.Left, QTextCursor.MoveMode.KeepAnchor, 12)
    body.setTextCursor(cursor)
    place, selection = bar.value(), (cursor.selectionStart(), cursor.selectionEnd())
    let_it_grow()
    assert (bar.value(), body.textCursor().selectionStart(), body.textCursor().selectionEnd()) == (place, *selection)


def test_a_long_chat_has_widgets_only_near_the_viewport_and_scrolls_smoothly(user, folders):
    stored_chat(folders, *(f"Message {number}\n\n" * (1 + number % 7) for number in range(3000)))
    transcript = user.start().page.transcript
    assert user.shown_text().startswith("Message 2999")
    bar = transcript.verticalScrollBar()
    for _ in range(30):
        view = min((each for each in transcript.views.values() if each.y() >= 0), key=lambda each: each.y())
        before = view.y()
        bar.setValue(bar.value() - 100)
        assert view.y() == before + 100
        assert len(transcript.views) < 15
    user.press(Key.Key_Home, transcript)
    assert user.view(0).mapTo(transcript, QPoint(0, 0)).y() == 0


def test_no_label_guesses_that_its_text_is_html(user, models):
    user.start(models.speaking("Hi")).send("<h1>Title</h1>")
    user.open_panel()
    user.shortcut("Ctrl+T")
    user.window.show_models(0)
    assert Qt.TextFormat.AutoText not in {label.textFormat() for label in user.window.findChildren(QLabel)}


@settings(max_examples=60)
@given(chunked_texts())
def test_any_chunking_gives_the_same_document(qapp, prefixes):
    def document_after(texts):
        document, stream = QTextDocument(), MarkdownStream()
        writer = DocumentWriter(document, theme.LIGHT, lambda formula, inline: None)
        for text in texts:
            writer.write(stream.lines(text))
        return document.toHtml() if writer.lines else "", writer.ends

    assert document_after(prefixes) == document_after(prefixes[-1:])
