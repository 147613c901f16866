from hypothesis import given, settings
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QScrollBar

from desktopchat.core.settings import Hardware
from desktopchat.markup.messages import markdown_lines
from desktopchat.markup.plain import finder, searchable_text
from desktopchat.ui import theme
from desktopchat.ui.transcript import positions
from desktopchat.ui.transcript.document import DocumentWriter
from desktopchat.ui.transcript.pictures import FormulaDocument
from tests.support.chats import stored_chat
from tests.support.markdown import worded_texts
from tests.support.user import Key

REPLY = """🦉 A [guide](https://example.com/hidden) to un**believ**able $\\frac{speed}{2}$ owls.

1969. The owl landed

| bird |
|---|
| 🦉 owl |

```
owl
```"""


def find(user, text):
    user.shortcut("Ctrl+F")
    user.fill(user.page.find_bar.field, text)
    user.settle()
    return user.page.find_bar.status.text()


def marked(view):
    marks = view.body.extraSelections()
    return [mark.cursor.selectedText() for mark in marks]


def test_the_count_and_the_marks_agree(user, folders):
    stored_chat(folders, "Question", REPLY)
    user.start()
    expected = {
        "hidden": [], "**": [], "frac": [], "copy": [], "unbelievable": ["unbelievable"], "guide to": ["guide to"],
        "speed": ["\ufffc"], "1969": ["1969"], "OWL": ["owl"] * 4,
    }  # fmt: skip
    for text, marks in expected.items():
        assert (find(user, text), marked(user.view())) == (f"1 of {len(marks)}" if marks else "Not found", marks)


@settings(max_examples=150)
@given(worded_texts())
def test_every_hit_that_is_counted_has_its_place(qapp, text):
    writer, pattern = DocumentWriter(FormulaDocument(), theme.LIGHT, lambda formula, inline: None), finder("Q")
    writer.write(markdown_lines(text))
    cursor, found = QTextCursor(writer.document), []
    for start, end in positions.find(writer, pattern):
        cursor.setPosition(start)
        cursor.setPosition(end, QTextCursor.MoveMode.KeepAnchor)
        found.append(cursor.selectedText())
    assert found == pattern.findall(searchable_text(markdown_lines(text, coloured=False)))


def test_a_long_chat_is_searched_and_every_hit_in_view_is_marked(user, folders):
    stored_chat(folders, *["Filler [a](http://needle) " * 20] * 41, "".join(f"needle{n}\n\n" for n in range(900)))
    assert find(user.start(), "needle") == "1 of 1,320"
    user.page.transcript.follow()
    marks = user.view().body.extraSelections()
    assert {f"needle{n}" for n in range(880, 900)} <= {mark.cursor.block().text() for mark in marks}


def test_a_hit_in_a_wide_table_is_scrolled_into_view(user, folders):
    stored_chat(folders, "Question", "|Temperature" * 14 + "|needle|\n" + "|-" * 15 + "|")
    find(user.start(), "needle")
    (bar,) = user.view().body.viewport().findChildren(QScrollBar)
    assert bar.value() == bar.maximum() > 0


def test_the_count_follows_a_reply_as_it_grows(user, models):
    user.start(models.speaking("la ", "di ", "da.\n\n", repeat=True)).chat.change(hardware=Hardware(context=10**6))
    assert find(user, "di") == "Not found"
    user.send_and_watch("Sing")
    user.wait(lambda: user.last.content.count("di") > 3)
    user.chat.stop()
    user.settle()
    user.wait(lambda: user.page.find_bar.status.text() == f"1 of {user.last.content.count('di'):,}")
    user.press(Key.Key_Return, user.page.find_bar.field)
    assert set(marked(user.view())) == {"di"}
