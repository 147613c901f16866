import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QContextMenuEvent, QGuiApplication, QTextCursor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tests.support.chats import stored_chat
from tests.support.user import Modifier

LEFT = Qt.MouseButton.LeftButton


class Mouse:
    """Goes through the window, so that Qt finds the widget and holds on to it during a drag."""

    def __init__(self, user):
        self.user, self.window = user, user.window.windowHandle()

    def beside(self, index, text, after=False):
        body = self.user.view(index).body
        (hit,) = body.occurrences(text)
        cursor = QTextCursor(body.document())
        cursor.setPosition(hit.selectionEnd() if after else hit.selectionStart())
        return body.mapTo(self.user.window, body.cursorRect(cursor).center())

    def press(self, point, modifier=Modifier.NoModifier):
        QTest.mousePress(self.window, LEFT, modifier, point)

    def move(self, point):
        QTest.mouseMove(self.window, point)

    def release(self, point):
        self.move(point)
        QTest.mouseRelease(self.window, LEFT, Modifier.NoModifier, point)

    def drag(self, start, end):
        self.press(start)
        self.release(end)


@pytest.fixture
def chat(user, folders):
    def start(*texts):
        stored_chat(folders, *texts)
        return Mouse(user.start())

    return start


def copy(user):
    user.shortcut("Ctrl+C")
    user.settle()
    return user.clipboard


@pytest.mark.parametrize("order", [1, -1])
def test_a_drag_runs_across_messages_and_copies_as_rich_and_plain_text(user, chat, order):
    mouse = chat("🦉 first question", "A **bold** <i> $x^2$\n\n- one\n- two\n\n```py\npass\n```", "second question")
    mouse.drag(*[mouse.beside(0, "question"), mouse.beside(2, "second", after=True)][::order])
    assert copy(user) == "User:\nquestion\n\nAssistant:\nA bold <i> $x^2$\n\n• one\n• two\n\npass\n\nUser:\nsecond"
    html = QGuiApplication.clipboard().mimeData().html()
    assert all(part in html for part in ("<strong>bold</strong> &lt;i&gt; $x^2$", "<li><p>one", "<pre>"))
    mouse.drag(point := mouse.beside(1, "two"), point)
    assert not any(view.body.textCursor().hasSelection() for view in user.page.transcript.views.values())


def test_part_of_one_message_copies_alone(user, chat):
    mouse = chat("Q", "1. alpha *beta* gamma\n\n| a | b | c |\n|-|-|-|\n| north | east | up |\n| south | west | down |")
    mouse.drag(mouse.beside(1, "eta"), mouse.beside(1, "gam", after=True))
    assert copy(user) == "eta gam"
    mouse.drag(mouse.beside(1, "orth"), mouse.beside(1, "wes", after=True))
    assert copy(user) == "north\teast\nsouth\twest"
    mouse.drag(mouse.beside(1, "gamma", after=True), mouse.beside(1, "north"))
    assert copy(user) == "a\tb\tc\nnorth\teast\tup\nsouth\twest\tdown"
    QTest.mouseDClick(mouse.window, LEFT, pos=mouse.beside(1, "lpha"))
    assert copy(user) == "alpha"


def test_a_drag_past_the_edge_scrolls_over_messages_that_had_no_widget(user, chat):
    mouse = chat(*(f"Message {number}." for number in range(80)))
    transcript = user.page.transcript
    assert user.chat.branch[0].id not in transcript.views
    mouse.press(mouse.beside(79, "79.", after=True))
    mouse.move(outside := QPoint(transcript.mapTo(user.window, QPoint()).x(), -300))
    user.wait(lambda: transcript.verticalScrollBar().value() == 0)
    mouse.release(outside)
    assert len(transcript.views) < 25
    assert [row for row in copy(user).split("\n") if "." in row] == [f"Message {number}." for number in range(80)]
    assert transcript.reveal(40).body.textCursor().selectedText() == "Message 40."


def test_shift_click_extends_the_selection_after_a_scroll(user, chat):
    mouse = chat(*(f"Message {number}." for number in range(60)))
    user.page.transcript.reveal(2)
    mouse.drag(point := mouse.beside(3, "3."), point)
    user.page.transcript.follow()
    mouse.press(point := mouse.beside(58, "Message", after=True), Modifier.ShiftModifier)
    mouse.release(point)
    assert copy(user).startswith("Assistant:\n3.\n\nUser:\nMessage 4.")
    assert user.clipboard.endswith("Message 57.\n\nUser:\nMessage")


def test_select_all_takes_the_whole_chat_even_what_is_folded(user, chat):
    texts = ["long " * 8000 + "paste", *(f"Message {number}." for number in range(200))]
    mouse = chat(*texts)
    mouse.drag(point := mouse.beside(-1, "199"), point)
    user.shortcut("Ctrl+A")
    assert [row for row in copy(user).split("\n") if row and not row.endswith(":")] == texts


def test_the_context_menu_copies_a_link_and_the_selection(user, chat):
    mouse = chat("Q", "See [this page](https://example.com/a)")
    body = user.view().body
    point = body.mapFrom(user.window, mouse.beside(1, "page"))
    for item in ("Copy link address", "Select all"):
        event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, body.mapToGlobal(point))
        QApplication.sendEvent(body.viewport(), event)
        user.choose(item)
    assert user.clipboard == "https://example.com/a"
    assert body.textCursor().selectedText() == "See this page"


def test_deleting_a_selected_message_ends_the_selection(user, chat):
    mouse = chat("one", "two", "three")
    mouse.drag(mouse.beside(2, "ree"), mouse.beside(0, "ne"))
    user.workspace.delete_message(user.last.id)
    user.settle()
    mouse.press(point := mouse.beside(1, "wo"), Modifier.ShiftModifier)
    mouse.release(point)
    assert not any(view.body.textCursor().hasSelection() for view in user.page.transcript.views.values())


def test_reasoning_is_selected_on_its_own(user, models):
    user.start(models.speaking("<think>", "Seven times six.", "</think>", "Forty-two.")).send("Sum?")
    mouse, view = Mouse(user), user.view()
    QTest.mouseClick(view.thought_toggle, LEFT)
    user.settle()
    thought = view.texts[0]
    mouse.drag(thought.mapTo(user.window, QPoint(0, 5)), mouse.beside(1, "two", after=True))
    assert copy(user) == "Seven times six."
