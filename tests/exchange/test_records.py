import json
import tracemalloc
import zipfile

import pytest

from desktopchat.core.errors import AppError
from desktopchat.exchange import records
from desktopchat.exchange.records import read_records

GOOD = [{"number": number, "list": [{"text": "]}"}]} for number in range(4)]
DEEP = "[" * 100_000 + "]" * 100_000
# What stands in the bad record, and the limit that it passes.
BAD = {
    "text": (json.dumps('\\"]}\n{\\' * 40_000), "larger than the limit"),
    "items": (json.dumps([{"a": ["}" * 100]}] * 3000), "larger than the limit"),
    "deep": (DEEP, "nested more deeply than the limit"),
    "number": ("1" * 5000, "longer than the limit"),
}
LAYOUTS = {
    "lines": lambda values: "".join(json.dumps(value) + "\n" for value in values),
    "pretty": lambda values: json.dumps(values, indent=2),
    "flat": lambda values: json.dumps(values, indent=0),
    "compact": lambda values: json.dumps(values, separators=(",", ":")),
    "listed": lambda values: "[\n" + ",\n".join(json.dumps(value, separators=(",", ":")) for value in values) + "\n]\n",
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 250_000)
    monkeypatch.setattr(records, "_CHUNK", 4099)

    def read(text, zipped=False):
        path = tmp_path / "chats.json"
        if zipped:
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("conversations.json", text)
        else:
            path.write_text(text, "utf-8")
        return list(read_records(path, lambda done: None))

    return read


def around(bad, layout):
    return LAYOUTS[layout]([*GOOD[:2], {"bad": "HERE", "after": [{"a": 1}]}, *GOOD[2:]]).replace('"HERE"', bad)


def values(found):
    return [record.value for record in found]


def own(size):
    return {"format": "desktopchat", "text": "x" * size}


@pytest.mark.parametrize("zipped", [False, True], ids=["plain", "zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", BAD)
def test_a_record_past_a_limit_is_reported_and_the_rest_come_in(read, kind, layout, zipped):
    found = read(around(BAD[kind][0], layout), zipped)
    assert values(found) == [*GOOD[:2], None, *GOOD[2:]]
    assert BAD[kind][1] in found[2].problem
    assert found[4].place.endswith("line 5" if layout == "lines" else "record 5")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_skipping_does_not_depend_on_where_a_read_ends(read, monkeypatch, layout):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 100)
    for chunk in range(1, 12):
        monkeypatch.setattr(records, "_CHUNK", chunk)
        assert values(read(around(json.dumps('\\"]}\\' * 50), layout))) == [*GOOD[:2], None, *GOOD[2:]]


@pytest.mark.parametrize("layout", ["lines", "pretty", "listed"])
@pytest.mark.parametrize("bad", ["[" * 100_000, '"' + "x" * 300_000], ids=["brackets", "quote"])
def test_a_record_past_a_limit_that_never_closes_ends_at_the_next(read, bad, layout):
    assert values(read(around(bad, layout))) == [*GOOD[:2], None, *GOOD[2:]]


def test_a_record_that_runs_to_the_end_of_a_list_says_so(read):
    *good, last = read(around("[" * 100_000, "compact"))
    assert values(good) == GOOD[:2]
    assert last.problem.endswith("levels, and nothing after it can be read")


def test_the_size_limit_is_exact(read):
    assert values(read(json.dumps(["x" * 249_998, "x" * 249_999, "y"]))) == ["x" * 249_998, None, "y"]


def test_a_skipped_record_is_not_kept(read, tmp_path):
    (path := tmp_path / "large.json").write_text(around(json.dumps("x" * 10_000_000), "compact"))
    tracemalloc.start()
    try:
        assert len(list(read_records(path, lambda done: None))) == 5
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("zipped", [False, True], ids=["plain", "zip"])
def test_our_own_records_have_no_size_limit_and_are_parsed_twice_at_most(read, monkeypatch, zipped):
    attempts, decode = [], records._DECODER.raw_decode
    monkeypatch.setattr(records._DECODER, "raw_decode", lambda text, at: attempts.append(at) or decode(text, at))
    chats = [own(1_000_000), own(1), own(2_000_000)]
    assert values(read(LAYOUTS["listed"](chats), zipped)) == chats
    assert len(attempts) <= 2 * len(chats)


def test_only_our_own_plain_file_has_no_size_limit(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_UNPACKED_BYTES", 1000)
    chats = [own(2000)]
    assert values(read(LAYOUTS["listed"](chats))) == chats
    for content, zipped in [(chats, True), ([*GOOD, *chats], False)]:
        with pytest.raises(AppError, match="the limit for an import"):
            read(LAYOUTS["listed"](content), zipped)


@pytest.mark.parametrize("zipped", [False, True], ids=["plain", "zip"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_accent_far_into_a_file_is_read_in_every_encoding(tmp_path, monkeypatch, encoding, zipped):
    monkeypatch.setattr(records, "_CHUNK", 4099)
    written = [{"text": "x" * 100_000}, {"text": "Soufflé – 3 €"}, {"text": "25°C"}]
    (path := tmp_path / "chats.json").write_bytes(json.dumps(written, ensure_ascii=False).encode(encoding))
    if zipped:
        with zipfile.ZipFile(tmp_path / "chats.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, path.name)
    assert values(read_records(path.with_suffix(".zip") if zipped else path, lambda done: None)) == written


def test_a_line_in_another_encoding_does_not_garble_the_others(tmp_path):
    (path := tmp_path / "joined.json").write_bytes('["、", '.encode() + '"ñ", '.encode("cp1252") + '"ü"]'.encode())
    assert values(read_records(path, lambda done: None)) == ["、", "ñ", "ü"]
