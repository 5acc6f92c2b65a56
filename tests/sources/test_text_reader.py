import csv
import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamboost.errors import InputError, OptionError
from streamboost.sources import blocks
from streamboost.sources.files import FileSource

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

CLEAN = "size,city,y\n1.5,Zürich,a\n2.25,Köln,b\n"
ROWS = [{"size": "1.5", "city": "Zürich", "y": "a"}, {"size": "2.25", "city": "Köln", "y": "b"}]
SAME = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": CLEAN.replace("\n", '\n\n  \n,,\n"","",""\n'),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Report,,\nExported,2024-01-31,\n,,\n" + CLEAN,
    "title as wide as the table": "Sales, by city, 2024\n\n" + CLEAN,
    "comment": "# sizes, cities, labels\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": "Place,Place,Label\n" + CLEAN,
    "spaces": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
    "spaces round names": CLEAN.replace("city", " city "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "index": ",size,city,y\n0,1.5,Zürich,a\n1,2.25,Köln,b\n",
    "joined files": CLEAN.replace("a\n", "a\n\ufeffsize,city,y\n"),
} | {name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]}


@pytest.mark.parametrize("name", SAME)
def test_dialects_and_encodings_give_the_clean_files_rows(read_text, name):
    result = read_text(SAME[name])
    assert (result.rows, result.rejected) == (ROWS, [])


def test_options_settle_what_the_file_cannot(read_text):
    text = "a b\nимя y\nпётр 1\n".encode("cp1251")
    assert read_text(text, delimiter=" ", encoding="cp1251", header_line=2).rows == [{"имя": "пётр", "y": "1"}]
    with pytest.raises(OptionError, match="encoding"):
        read_text(text, encoding="nonsense")


def test_names_may_be_numbers_and_cells_may_all_be_words(read_text):
    assert read_text("0,1,y\n5,6,a\n").rows == [{"0": "5", "1": "6", "y": "a"}]
    assert read_text("a,b\nx,y\nz,1\n").column("a") == ["x", "z"]
    assert read_text("y\n1\n2\n").column("y") == ["1", "2"]


def test_the_first_accent_may_come_late(read_text):
    with patch.object(blocks, "BLOCK_BYTES", 64):
        assert read_text(("a,b\n" + "1,x\n" * 500 + "2,é").encode("cp1252")).rows[-1]["b"] == "é"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"1", "1 cell(s), but the header has 2"),
        (b"1,2,3", "3 cell(s)"),
        (b'1,"never closed', "quote"),
        (b"1,\xff", "encoding"),
        (b"1," + b"x" * 200, "--max-record-bytes"),
    ],
)
@pytest.mark.parametrize("later", ["plain", '"quoted"'])
def test_a_bad_row_is_named_with_its_true_line_and_costs_no_other(read_text, line, reason, later):
    text = 'Title\na,b\n\n1,"twö\nlines"\n'.encode() + line + f"\n2,{later}\n3,{later}\n".encode()
    result = read_text(text, max_record_bytes=100)
    (rejected,) = result.rejected
    assert rejected.origin.place.endswith("data.csv line 6") and rejected.origin.data == line
    assert reason in rejected.reason
    assert result.column("a") == ["1", "2", "3"]
    assert [place.split(".csv ")[1] for place in result.places] == ["lines 4 to 5", "line 7", "line 8"]


def test_rejected_rows_keep_their_order_among_the_rest(read_text):
    assert [each.before_row for each in read_text("a,b\n1,2\n3\n\n4,5\n6,7\n8\n").rejected] == [1, 3]


def test_a_quote_inside_a_plain_cell_is_text(read_text):
    assert read_text('a,b\n5" disk,"x\ny"\n3" nail,z\n').column("a") == ['5" disk', '3" nail']


def test_a_row_of_units_is_set_aside_but_a_row_of_missing_values_is_not(read_text):
    body = "".join(f"{n},{n}.5\n" for n in range(20))
    assert [each.origin.data for each in read_text("a,b\nkg,m\n" + body).rejected] == [b"kg,m"]
    assert len(read_text("a,b\nNA,NA\n" + body).rows) == 21


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no records"),
        ("a,b\n", "has no records"),
        ("\na,b,a\n1,2,3\n", "line 2: the header has the name 'a' more than once"),
        ("a,a,c\nx,y,NA\nx,y,1\n", "line 1: the header has the name 'a'"),
        ("y\n1,5\n2,5\n", "line 2: .*--delimiter"),
        ("\n" * 300 + "a,b\n1,2\n", "--header-line"),
        ("a," * 70_000 + "\n", "70,001 columns"),
        ('[{"a": 1}, {"a"', "not one valid JSON array"),
        ('{"a":{"0":1,"1":2},"y":{"0":3,"1":4}}', "saved by column"),
        (b"PK\x03\x04....", "truncated"),
        (bytes(range(129, 256)) + b"\n", "--encoding"),
        ("a,b\n" + "1,2\n" * 300 + "x" * 2**25, "line 302: .*--max-record-bytes"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_unusable_file_is_refused_with_the_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_json_lines_are_known_by_content_and_counted_by_line(read_text):
    result = read_text('{"a": 1}\r\n\r\n{oops\r\n{"b": {"c": "1,5"}}', name="data")
    assert result.rows[0]["a"] == 1 and result.rows[1]["b"] == {"c": "1,5"}
    assert result.rejected[0].origin.place.endswith("line 3") and result.places[1].endswith("line 4")


def test_json_records_that_share_no_fields_come_in_smaller_batches(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({f"f{n}": 1}) + "\n" for n in range(2500)))
    assert [batch.size for batch in FileSource(tmp_path).read({})] == [625] * 4


@seeded
@given(
    rows=st.lists(st.lists(st.text('ab,;\t"\r\n é\0😀', max_size=6), min_size=2, max_size=2), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
    block_bytes=st.integers(16, 200),
    batch_rows=st.integers(1, 5),
)
def test_whatever_python_writes_is_read_back_from_any_checkpoint(
    read, tmp_path_factory, rows, delimiter, line_end, quoting, encoding, block_bytes, batch_rows
):
    path, lines = tmp_path_factory.getbasetemp() / "written.csv", []
    for row in [["n", "left", "right"], *([n, *row] for n, row in enumerate(rows))]:
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue()[:-2] + line_end)
    path.write_bytes("".join(lines).encode(encoding))
    with patch.object(blocks, "BLOCK_BYTES", block_bytes), patch("streamboost.sources.text_reader.SAMPLE_LINES", 14):
        whole = read(path, batch_rows=batch_rows)
        assert [[row["left"], row["right"]] for row in whole.rows] == rows and not whole.rejected
        for done, _, position in whole.checkpoints[-6:]:
            rest = read(path, position)
            assert (rest.rows, rest.places) == (whole.rows[done:], whole.places[done:])


@seeded
@given(st.lists(st.sampled_from([b"x", b",", b'"', b"\n", b"\r", b" ", b"\0", b"\xff", b"\xef\xbb\xbf"]), max_size=40))
def test_every_line_of_any_bytes_is_accounted_for(read, tmp_path_factory, pieces):
    path, data = tmp_path_factory.getbasetemp() / "noise.csv", "ä,b\n1,2\n".encode() + b"".join(pieces)
    path.write_bytes(data)
    result, covered = read(path, delimiter=",", header_line=1), []
    for place in result.places + [each.origin.place for each in result.rejected]:
        numbers = [int(word) for word in place.split()[1:] if word.isdigit()]
        covered += range(numbers[0], numbers[-1] + 1)
    assert len(covered) == len(set(covered))
    assert {at for at, line in enumerate(data.splitlines(), 1) if b"x" in line} <= set(covered)


@pytest.mark.parametrize("delimiter", "\t ")
def test_row_names_as_r_writes_them_are_left_out(read_text, delimiter):
    text = '"a"|"y"\n"1"|5|"u v"\n"2"|6|"w"\n'.replace("|", delimiter)
    assert read_text(text).rows == [{"a": "5", "y": "u v"}, {"a": "6", "y": "w"}]


def test_spaces_part_only_a_regular_table(read_text):
    assert read_text("a b y\n1 2 3\n4  6\n").rows == [{"a": "1", "b": "2", "y": "3"}, {"a": "4", "b": "", "y": "6"}]
    assert read_text("order day\n2024-03-09 10:00\n2024-03-09 11:00\n").rows[0] == {"order day": "2024-03-09 10:00"}
    assert read_text("name of shop\nThe Old Mill\nMoe\nA B\n").column("name of shop")[0] == "The Old Mill"


@pytest.mark.parametrize("last", ["Total,3", "TOTAL:,3\r\n", '"Grand Total",3\n,\n\n'])
@pytest.mark.parametrize("block_bytes", [7, 2**21])
def test_a_last_row_of_totals_is_set_aside(read, read_text, tmp_path, monkeypatch, last, block_bytes):
    monkeypatch.setattr("streamboost.sources.blocks.BLOCK_BYTES", block_bytes)
    reading = read_text("shop,y\n" + "a,1\n" * 300 + "Total,2\nb,2\n" + last)
    assert reading.column("shop")[-2:] == ["Total", "b"]
    assert [(each.origin.place[-8:], each.reason) for each in reading.rejected] == [
        ("line 304", "the last row holds totals")
    ]
    assert read(tmp_path / "data.csv", reading.position).rows == []


def test_total_may_be_a_name(read_text):
    assert read_text("brand,y\nTotal,1\nShell,2\nTotal,3\n").column("y") == ["1", "2", "3"]


def test_an_index_that_pandas_read_back_is_left_out(read_text):
    assert read_text("Unnamed: 0,a,y\n0,5,u\n1,6,w\n").rows == [{"a": "5", "y": "u"}, {"a": "6", "y": "w"}]
