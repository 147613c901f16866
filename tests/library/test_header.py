import io
import os
import struct
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import pytest

from desktopchat.core.errors import ModelError
from desktopchat.library import header
from desktopchat.library.header import read_header

WEIGHTS = b"\xab" * 4096


@pytest.fixture
def model(tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "llama")
    writer.add_token_list([f"{number}" * (number % 7 + 1) for number in range(3000)])
    writer.add_token_scores([0.0] * 3000)
    writer.add_name("Café")
    for name in ("first", "second"):
        writer.add_tensor(name, np.frombuffer(WEIGHTS, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def watch_reads(monkeypatch, after_read, most=None):
    class Watched(io.FileIO):
        def read(self, count):
            data = super().read(min(count, most or count))
            after_read(self.tell())
            return data

    monkeypatch.setattr(Path, "open", lambda path, mode, buffering: Watched(path))


def string(data):
    return struct.pack("<Q", len(data)) + data


@pytest.mark.parametrize(("chunk", "most"), [(1, None), (13, None), (1 << 18, None), (1 << 18, 5)])
def test_the_header_is_read_and_none_of_the_weights(model, monkeypatch, chunk, most):
    positions, weights_start = [], model.read_bytes().index(WEIGHTS)
    monkeypatch.setattr(header, "_CHUNK", chunk)
    watch_reads(monkeypatch, positions.append, most)
    found = read_header(model)
    assert (found.text("general.name"), found.values["tokenizer.ggml.tokens"].length) == ("Café", 3000)
    assert (found.tensor_bytes, found.parameters) == ({"first": 4096, "second": 4096}, 2048)
    assert max(positions) <= weights_start


@pytest.mark.parametrize("left", [0, 30_000, -1], ids=["nothing", "half the header", "all but a byte"])
def test_a_file_that_shrinks_while_it_is_read_is_incomplete(model, monkeypatch, left):
    size = left % model.stat().st_size
    watch_reads(monkeypatch, lambda position: position > 1000 and os.truncate(model, size))
    with pytest.raises(ModelError, match=f"incomplete: it has {size:,} bytes") as caught:
        read_header(model)
    assert caught.value.code == "incomplete-file"


@pytest.mark.parametrize(
    ("entry", "code"),
    [
        (struct.pack("<Q", 5_000_000), "damaged-file"),
        (string(b"key") + struct.pack("<IQ", 8, 60_000_000), "incomplete-file"),
        (string(b"key") + struct.pack("<IQ", 8, 1 << 60), "damaged-file"),
        (string(b"key") + struct.pack("<IIQ", 9, 12, 19_000_000), "incomplete-file"),
        (string(b"key") + struct.pack("<IIQ", 9, 8, 19_000_000) + string(b"a") + b"\xff" * 8, "damaged-file"),
    ],
    ids=["key", "text", "impossible text", "numbers", "texts"],
)
def test_a_lying_length_allocates_little(tmp_path, entry, code):
    (path := tmp_path / "lying.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + entry)
    os.truncate(path, 10_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError) as caught:
            read_header(path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
    assert caught.value.code == code


def test_texts_share_one_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(header, "_MAX_STRING_BYTES", 1000)
    entries = (string(bytes([key])) + struct.pack("<I", 8) + string(b"x" * 400) for key in b"abc")
    (path := tmp_path / "wordy.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 3) + b"".join(entries))
    with pytest.raises(ModelError, match="impossible length of 400"):
        read_header(path)
