import random

import pytest
from PySide6.QtCore import QMimeData, Qt
from PySide6.QtGui import QDropEvent, QGuiApplication, QInputMethodEvent, QTextCursor

from desktopchat.ui import paragraphs
from desktopchat.ui.fields import TextBox

HUGE = "".join(f"{number:05}" for number in range(6000))
TEXTS = {
    "one word": "q" * 250_000,
    "prose": "lorem\u00a0ipsum dolor " * 3000,
    "emoji": "a" + "👩‍👩‍👧🦉" * 6000,
    "lines": f"\nshort\n{HUGE}\n\n{HUGE}\u2028end\n",
    "byte order marks": "a" + "\ufeff\ufffe" * 10_000,
}


@pytest.fixture
def box(qtbot):
    qtbot.addWidget(box := TextBox("Text"))
    box.reported = []
    box.textChanged.connect(lambda: box.reported.append(box.text()))
    box.textChanged.connect(lambda: box.show_text(box.reported[-1]))
    box.show()
    yield box
    # Offscreen, Qt would free what was copied only after Python has gone.
    QGuiApplication.clipboard().clear()


def paste(box, text):
    QGuiApplication.clipboard().setText(text)
    box.paste()


def blocks(box):
    return box.document().toRawText().split("\u2029")


def place(box, position, anchor=None):
    cursor = box.textCursor()
    cursor.setPosition(position if anchor is None else anchor)
    cursor.setPosition(position, QTextCursor.MoveMode.KeepAnchor)
    box.setTextCursor(cursor)


@pytest.mark.parametrize("put", [paste, TextBox.setPlainText, TextBox.show_text, TextBox.insertPlainText])
@pytest.mark.parametrize("name", TEXTS)
def test_a_huge_paragraph_is_broken_on_screen_only(box, put, name):
    put(box, TEXTS[name])
    assert max(map(len, blocks(box))) <= paragraphs.LONGEST_BLOCK
    assert set(box.reported) == {TEXTS[name]}
    QGuiApplication.clipboard().clear()
    box.selectAll()
    box.cut()
    assert (QGuiApplication.clipboard().text(), box.text()) == (TEXTS[name], "")


def test_breaks_come_between_words_or_whole_letters(box):
    box.setPlainText(TEXTS["prose"])
    assert {block[-1] for block in blocks(box)} == {" "}
    box.setPlainText(TEXTS["emoji"])
    assert {block[-1] for block in blocks(box)} <= {"👧", "🦉"}


def test_many_small_pastes_make_no_huge_block(box):
    for _ in range(20):
        paste(box, HUGE[:1000])
    assert max(map(len, blocks(box))) <= paragraphs.LONGEST_BLOCK
    assert box.text() == HUGE[:1000] * 20


def test_a_paste_is_one_step_to_undo_and_setting_the_text_is_none(box):
    box.setPlainText(HUGE)
    assert (box.document().isUndoAvailable(), box.textCursor().position()) == (False, 0)
    place(box, 7, 3)
    paste(box, HUGE)
    pasted = box.text()
    assert pasted == HUGE[:3] + HUGE + HUGE[7:]
    box.undo()
    assert box.text() == HUGE
    box.redo()
    assert box.text() == pasted


@pytest.mark.parametrize("side", [0, 1], ids=["before", "after"])
@pytest.mark.parametrize(
    ("key", "start", "end", "typed"),
    [
        (Qt.Key.Key_Backspace, -1, 0, ""),
        (Qt.Key.Key_Delete, 0, 1, ""),
        (Qt.Key.Key_Return, 0, 0, "\n"),
        ("x", 0, 0, "x"),
    ],
)
def test_keys_beside_a_break_act_on_the_text(box, qtbot, side, key, start, end, typed):
    box.setPlainText(HUGE)
    place(box, (at := len(blocks(box)[0])) + side)
    qtbot.keyClick(box, key)
    assert box.text() == HUGE[: at + start] + typed + HUGE[at + end :]
    box.undo()
    assert box.text() == HUGE


@pytest.mark.parametrize(("key", "side", "offset"), [(Qt.Key.Key_Right, 0, 0), (Qt.Key.Key_Left, 1, -1)])
def test_an_arrow_moves_over_a_letter_and_not_over_a_break_alone(box, qtbot, key, side, offset):
    box.setPlainText(HUGE)
    place(box, (at := len(blocks(box)[0])) + side)
    qtbot.keyClick(box, key, Qt.KeyboardModifier.ShiftModifier)
    box.copy()
    assert QGuiApplication.clipboard().text() == HUGE[at + offset]


def test_a_line_break_typed_after_a_break_is_a_real_one(box):
    box.setPlainText(HUGE)
    place(box, box.document().characterCount() - 1, (at := len(blocks(box)[0])) + 1)
    box.cut()
    event = QInputMethodEvent()
    event.setCommitString("a\nb")
    box.inputMethodEvent(event)
    assert box.text() == HUGE[:at] + "a\nb"


def test_a_dropped_paragraph_is_broken_too(box):
    box.setPlainText("old text " * 100)
    (data := QMimeData()).setText(HUGE)
    copy, button, plain = Qt.DropAction.CopyAction, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    box.dropEvent(QDropEvent(box.cursorRect().center(), copy, data, button, plain))
    assert box.text() == HUGE + "old text " * 100
    assert max(map(len, blocks(box))) <= paragraphs.LONGEST_BLOCK


def test_backspace_leaves_no_blank_line_behind(box, qtbot):
    box.setPlainText(HUGE)
    place(box, box.document().characterCount() - 1, (at := len(blocks(box)[0])) + 2)
    for _ in range(3):
        qtbot.keyClick(box, Qt.Key.Key_Backspace)
    assert blocks(box) == [HUGE[: at - 1]]


def test_a_read_only_box_stays_as_it_is(box, qtbot):
    box.setPlainText(HUGE)
    box.setReadOnly(True)
    shown = blocks(box)
    place(box, len(shown[0]))
    qtbot.keyClick(box, Qt.Key.Key_Delete)
    paste(box, "x")
    assert blocks(box) == shown


def test_any_edits_give_what_they_would_in_a_string_and_can_be_undone(box, qtbot):
    chance, text = random.Random(1), ""

    def offset(position):
        starts = (box.document().findBlockByNumber(number) for number in range(box.blockCount()))
        return position - sum(paragraphs.is_continuation(block) for block in starts if block.position() <= position)

    for _ in range(300):
        edges = [box.document().findBlockByNumber(number).position() for number in range(box.blockCount())]
        ends = [max(chance.choice(edges) - chance.randrange(3), 0) for _ in range(2)]
        place(box, ends[0], chance.choice(ends))
        start, end = offset(box.textCursor().selectionStart()), offset(box.textCursor().selectionEnd())
        if typed := chance.choice(["", "", "x", "\n", "a\nb", HUGE[:9000]]):
            paste(box, typed)
        elif chance.randrange(2):
            start = max(start - (not box.textCursor().hasSelection()), 0)
            qtbot.keyClick(box, Qt.Key.Key_Backspace)
        else:
            end += not box.textCursor().hasSelection()
            qtbot.keyClick(box, Qt.Key.Key_Delete)
        text = text[:start] + typed + text[end:]
        assert box.text() == text
    while box.document().isUndoAvailable():
        box.undo()
    assert box.text() == ""
    while box.document().isRedoAvailable():
        box.redo()
    assert box.text() == text
