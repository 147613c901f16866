import os
import stat
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PySide6.QtCore import QFile

from desktopchat.core import files
from desktopchat.core.errors import AppError
from desktopchat.core.files import replacing
from tests.support.platforms import IS_WINDOWS, needs_links, wine_gap
from tests.support.terminal import shown_on_a_terminal

WRITER = """
import sys
from pathlib import Path
from desktopchat.core import files
from desktopchat.core.errors import AppError
files._OPEN_FILES = Path(sys.argv[2])
with files.replacing(Path(sys.argv[1])) as temporary:
    temporary.write_text("secret")
    print(file=sys.stderr, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["nameless", "named"])
def target(request, tmp_path, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(files, "_OPEN_FILES", tmp_path / "missing")
    (folder := tmp_path / "exports").mkdir()
    return folder / "chat [1].md"


def write(path, text="new"):
    with replacing(path) as temporary:
        temporary.touch()
        temporary.write_text(text)
        assert temporary.stat().st_size == len(text)


def start_writer(path, **options):
    command = [sys.executable, "-c", WRITER, path, files._OPEN_FILES]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
    assert writer.stderr.readline() == "\n"
    return writer


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_failed_write_changes_nothing(target):
    write(target, "old")
    with pytest.raises(KeyError), replacing(target) as temporary:
        temporary.write_text("half")
        raise KeyError
    assert contents(target.parent) == {target.name: "old"}


def test_an_error_names_the_target(target):
    with pytest.raises(FileNotFoundError) as caught:
        write(target / "inside")
    assert caught.value.filename == str(target / "inside")


def test_a_killed_write_leaves_nothing_or_a_private_file_until_the_next(target):
    write(target, "old")
    target.chmod(0o644)
    with start_writer(target) as writer:
        writer.kill()
    is_nameless = sys.platform == "linux" and files._OPEN_FILES.is_dir()
    leftovers = [mode(path) for path in target.parent.iterdir() if path != target]
    assert (target.read_text(), leftovers) == ("old", [] if is_nameless else [0o666 if IS_WINDOWS else 0o600])
    (own := target.with_name(f"{target.name}.notes.tmp")).write_text("mine")
    write(target)
    assert contents(target.parent) == {target.name: "new", own.name: "mine"}


def test_a_write_in_progress_is_no_leftover(target):
    with start_writer(target) as writer:
        write(target)
    assert (writer.returncode, contents(target.parent)) == (0, {target.name: "secret"})


@wine_gap("it replaces a read-only file")
def test_a_new_file_is_private_and_an_old_one_keeps_its_mode(target):
    write(target)
    if IS_WINDOWS:
        # There a file is as private as its folder, and its only mode is read-only, which forbids replacing it.
        target.chmod(0o444)
        with pytest.raises(PermissionError):
            write(target, "other")
        assert contents(target.parent) == {target.name: "new"}
        return
    assert mode(target) == 0o600
    for kept in (0o600, 0o664, 0o444):
        target.chmod(kept)
        write(target, str(kept))
        assert (mode(target), target.read_text()) == (kept, str(kept))


@needs_links
def test_a_link_is_written_through(target, tmp_path):
    (link := tmp_path / "link.md").symlink_to(target)
    for text in ("created", "replaced"):
        write(link, text)
        assert (link.is_symlink(), contents(target.parent)) == (True, {target.name: text})


def test_a_pipe_or_a_device_gets_the_content_and_stays(target):
    write(nothing := Path(os.devnull))
    assert (nothing.is_char_device(), nothing.read_text()) == (True, "")
    if IS_WINDOWS:
        return
    os.mkfifo(target)
    with os.fdopen(os.open(target, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        write(target)
        assert (pipe.read(), target.is_fifo()) == ("new", True)


def test_the_name_of_standard_output_adds_to_it(target):
    if IS_WINDOWS:
        assert "secret" in shown_on_a_terminal(sys.executable, "-c", WRITER, "CON", files._OPEN_FILES)
        return
    target.write_text("log: ")
    with target.open("a") as log, start_writer("/dev/stdout", stdout=log):
        pass
    assert target.read_text() == "log: secret"


def test_qt_can_write_the_file(target):
    with replacing(target) as temporary:
        file = QFile(str(temporary))
        assert file.open(QFile.OpenModeFlag.WriteOnly | QFile.OpenModeFlag.Truncate)
        file.write(b"from Qt")
        file.close()
    assert contents(target.parent) == {target.name: "from Qt"}


def test_a_model_can_be_written(target):
    with replacing(target) as temporary:
        writer = gguf.GGUFWriter(temporary, "llama")
        writer.add_tensor("weights", np.arange(8, dtype=np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    assert list(gguf.GGUFReader(target).tensors[0].data) == list(range(8))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "£5", "25°C", "naïve", "Piña;2,10 €\n", "It’s “fine” – ½ × 2", "a" * 99_999 + "ß"], ids=lambda text: text[-9:])  # fmt: skip
def test_western_text_is_read_however_it_was_saved(text, encoding):
    assert files.decode_text(text.replace("\n", "\r\n").encode(encoding), "notes.txt") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("# coding: cp1252\né")
@example("\x1b[31mred")
@example("+/v8 ~{ab~}")
def test_valid_utf_8_is_never_misread(text):
    assert files.decode_text(text.encode(), "notes.txt") == text


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"a\0b", bytes(range(1, 256))])
def test_binary_data_is_refused_by_name(data):
    with pytest.raises(AppError, match=r"^thing\.bin is not .* binary data"):
        files.decode_text(data, "thing.bin")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Привет, как дела? Это файл.", "cp1251"), ("这是一个中文文本文件，用于测试编码。", "gb18030")],
)
def test_another_legacy_encoding_is_named_rather_than_misread(text, encoding):
    with pytest.raises(AppError, match="another encoding"):
        files.decode_text(text.encode(encoding), "notes.txt")
