import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import re
from unittest.mock import patch

import lz4.frame
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from streamboost.errors import InputError
from streamboost.sources import file_offsets
from streamboost.sources.files import FileSource

CODECS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstandard, "lz4": lz4.frame}


def encoded(kind, numbers):
    if kind == "csv":
        return ("n,y\n" + "".join(f"{n},a{n}\n" for n in numbers)).encode()
    if kind == "jsonl":
        return "".join(json.dumps({"n": n, "y": f"a{n}"}) + "\n" for n in numbers).encode()
    pq.write_table(pa.table({"n": numbers}), buffer := io.BytesIO(), row_group_size=7)
    return buffer.getvalue()


def numbers(result):
    return list(map(int, result.column("n")))


kinds = pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])


@kinds
@pytest.mark.parametrize("codec", CODECS)
def test_compression_and_format_are_known_by_content(read_text, kind, codec):
    assert numbers(read_text(CODECS[codec].compress(encoded(kind, range(20))), name="data")) == list(range(20))


@pytest.mark.parametrize("codec", CODECS)
def test_a_truncated_file_is_an_error(read_text, codec):
    with pytest.raises(InputError, match=r"data\.csv.*truncated"):
        read_text(CODECS[codec].compress(encoded("csv", range(3000)))[:-20])


def test_a_truncated_gzip_gives_its_whole_rows_and_resumes_once_mended(read, tmp_path):
    path, data, done = tmp_path / "a.csv.gz", gzip.compress(encoded("csv", range(3000))), 0
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(InputError) as raised:
        for batch in FileSource(path).read({}):
            done += batch.size
    assert done > 1000 and int(re.search(r"line (\d+)", str(raised.value))[1]) == done + 2
    with pytest.raises(InputError, match="truncated"):
        read(path, batch.position)
    path.write_bytes(data)
    assert numbers(read(path, batch.position)) == list(range(done, 3000))


def test_a_truncated_parquet_file_is_an_error(read_text):
    with pytest.raises(InputError, match="as Parquet"):
        read_text(encoded("parquet", range(20))[:-9], name="data")


def test_any_batch_of_any_file_is_a_checkpoint(read, tmp_path):
    for at, kind in enumerate(["csv", "parquet", "jsonl"]):
        (tmp_path / f"part-{9 + at}.{kind}").write_bytes(encoded(kind, range(20 * at, 20 * at + 20)))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("Not data")
    whole = read(tmp_path, batch_rows=6)
    assert numbers(whole) == list(range(60))
    for done, _, position in whole.checkpoints:
        rest = read(tmp_path / "part-*", position, batch_rows=4)
        assert numbers(rest) == list(range(done, 60)) and rest.places == whole.places[done:]
        assert not read(tmp_path, rest.position).rows


@kinds
def test_a_file_is_known_by_content_not_name(read_text, kind, caplog):
    first = read_text(encoded(kind, range(2000)), name="a")
    assert not read_text(encoded(kind, range(2000)), name="renamed", position=first.position).rows
    assert re.search("skipped .*renamed", caplog.text)
    other = list(range(2000, 4000))
    assert numbers(read_text(encoded(kind, other), name="a", position=first.position)) == other


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_file_that_grows_byte_by_byte_gives_each_row_once(read_text, kind):
    data = encoded(kind, range(10, 15)).replace(b"\n", b"\r\n")
    seen, position = [], {}
    for size in range(data.index(b"11"), len(data) + 1):
        result = read_text(data[:size], position=position)
        seen, position = seen + numbers(result), result.position
        again = read_text(data[:size], position=position)
        assert not again.rows and not again.rejected
    assert seen == list(range(10, 15))


def test_a_half_written_row_that_was_used_is_reported(read_text, caplog):
    first = read_text("n,y\n1,10\n2,2")
    assert read_text("n,y\n1,10\n2,20\n3,30\n", position=first.position).rows == [{"n": "3", "y": "30"}]
    assert "line 3 was only half written" in caplog.text


def test_the_position_is_bounded_but_never_forgets_this_runs_files(read, read_text, tmp_path):
    position = {}
    with patch.object(file_offsets, "SPARE_ENTRIES", 2):
        for n in range(12):
            position = read_text(encoded("csv", [n]), name=f"{n}.csv", position=position).position
        assert len(position["files"]) == 4
        result = read(tmp_path, position)
        assert numbers(result) == list(range(8)) and not read(tmp_path, result.position).rows


@kinds
def test_standard_input_is_always_new(read, monkeypatch, kind):
    position = {}
    for _ in range(2):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(encoded(kind, range(9))))))
        result = read("-", position)
        assert numbers(result) == list(range(9)) and result.places[0].startswith("standard input")
        position = result.position


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_slow_pipe_yields_rows_as_they_come_and_empty_batches_between(monkeypatch, kind):
    reading, writing = os.pipe()
    *header, first, second = encoded(kind, [1, 2]).splitlines(keepends=True)
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", 0) as pipe:
        monkeypatch.setattr("sys.stdin", stdin)
        batches = FileSource("-").read({})
        assert next(batches).size == 0
        for data in (b"".join(header) + first + second[:2], second[2:]):
            pipe.write(data)
            assert any(next(batches).size == 1 for _ in range(100))
        pipe.close()
        assert not any(batch.size for batch in batches)


@kinds
def test_progress_rises_to_the_total(tmp_path, kind):
    (tmp_path / f"a.{kind}").write_bytes(encoded(kind, range(70)))
    source = FileSource(tmp_path, batch_rows=7)
    done = [source.bytes_done for _ in source.read({})]
    assert done == sorted(set(done)) and done[-1] == source.bytes_total == (tmp_path / f"a.{kind}").stat().st_size


def test_pieces_travel_and_hold_every_row_once(tmp_path):
    (tmp_path / "a.parquet").write_bytes(encoded("parquet", range(20)))
    (tmp_path / "b.csv").write_bytes(encoded("csv", range(20, 25)))
    (tmp_path / "c.csv").write_bytes(encoded("csv", []))
    pieces = pickle.loads(pickle.dumps(FileSource(tmp_path).pieces()))
    found = [[int(n) for b in piece.read({}) if b.size for n in b.columns["n"].to_pylist()] for piece in pieces]
    assert found == [list(range(start, stop)) for start, stop in [(0, 7), (7, 14), (14, 20), (20, 25), (0, 0)]]


def test_headers_may_differ_in_letter_case(tmp_path):
    for name, header in [("a.csv", "SIZE,Y"), ("b.csv", "Size,y"), ("c.csv", "y,Y")]:
        (tmp_path / name).write_text(f"{header}\n1,2\n")
    headers = [list(batch.columns) for batch in FileSource(tmp_path, fields=["size"]).read({})]
    assert headers == [["size", "Y"], ["size", "Y"], ["y", "Y"]]


def test_a_header_may_spell_a_field_as_words(tmp_path):
    (tmp_path / "a.csv").write_text('Zip Code,y\n"1,5",2\n')
    (batch,) = FileSource(tmp_path, fields=["zip_code"], verbatim=["zip_code"]).read({})
    assert batch.columns["zip_code"].to_pylist() == ["1,5"]
