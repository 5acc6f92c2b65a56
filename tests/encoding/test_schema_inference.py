"""Which records may change the schema."""

import json
import random

import pytest

from streamboost import StreamBoostClassifier, load, replay
from tests.support import by_column, saved_bytes

ODD = {
    "list": lambda _: {"debug": [0] * 4500},
    "object": lambda row: {"debug": {f"{row}-{key}": 1 for key in range(3000)}},
    "keys": lambda row: {f"{row}-{key}": 1 for key in range(3000)},
}


def simple(size):
    draw = random.Random(0)
    records = [{"x": draw.random(), "z": draw.random()} for _ in range(size)]
    return records, [int(record["x"] > 0.8) for record in records]


def fields(model):
    return set(model.model.encoder.schema.fields)


def fed(records, labels, size, lenient=False):
    """The model, and the rows that were set aside."""
    model, rejected = StreamBoostClassifier(), []
    for start in range(0, len(records), size):
        some = records[start : start + size]
        encoded = model.model.read(by_column(some), len(some), labels[start : start + size], lenient=lenient)
        model.model.learn(encoded)
        rejected += [start + row for row, _ in encoded.rejected]
    return model, rejected


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("rows", [[0], [0, 1, 2], [3, 9], [100, 150, 299], range(200, 220)], ids=str)
def test_a_few_wide_records_add_no_field(odd, rows):
    records, labels = simple(300)
    records = [record | ODD[odd](row) if row in rows else record for row, record in enumerate(records)]
    model = StreamBoostClassifier()
    model.learn_many(records, labels)
    assert fields(model) == {"x", "z"} and model.model.engine.learned == 300


@pytest.mark.parametrize("row", [0, 700])
def test_a_file_with_one_long_list_gives_the_clean_files_model(tmp_path, row, caplog):
    records, labels = simple(1000)
    records = [record | {"y": label} for record, label in zip(records, labels, strict=True)]
    for name in ("clean", "odd"):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
        assert replay(tmp_path / f"{name}.jsonl", target="y", model=tmp_path / name)["learned"] == 1000
        records[row] |= ODD["list"](row)
    assert load(tmp_path / "odd").predict_proba_many(records) == load(tmp_path / "clean").predict_proba_many(records)
    assert ("record 701 has 4500 new fields" in caplog.text) == (row == 700)


@pytest.mark.parametrize(("first", "width"), [(0, 300), (300, 100)])
def test_an_embedding_in_every_record_is_learned_however_it_is_batched(first, width):
    records, labels = simple(700)
    for row in range(first, 700):
        records[row] = {"z": 0.5, "v": [labels[row]] + [row % 3] * (width - 1)}
    model = StreamBoostClassifier()
    for record, label in zip(records, labels, strict=True):
        model.learn_one(record, label)
    assert len(fields(model) - {"x", "z"}) == width
    assert model.predict_many(records[-50:]) == labels[-50:]
    assert saved_bytes(model) == saved_bytes(fed(records, labels, 700)[0]) == saved_bytes(fed(records, labels, 9)[0])


def test_long_texts_bring_their_words_but_do_not_let_a_long_list_in():
    draw = random.Random(0)
    records = [{f"w{draw.randrange(1500)}": 1 for _ in range(100)} for _ in range(60)]
    records[15] |= ODD["list"](15)
    model, _ = fed(records, [0, 1] * 30, 60)
    assert len(fields(model)) > 1400 and "debug.0" not in fields(model)


SHAPES = {
    "wrapped": lambda record: {"payment": record},
    "lists": lambda record: {"x": [record["x"]], "z": record["z"]},
    "capitals": lambda record: {"X": record["x"], "z": record["z"]},
    "renamed": lambda record: {"first": record["x"], "second": record["z"]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_stream_sets_aside_a_few_records_of_another_shape(shape):
    records, labels = simple(900)
    records = [SHAPES[shape](record) if row in (400, 401, 800) else record for row, record in enumerate(records)]
    (whole, rejected), (pieces, same) = (fed(records, labels, size, lenient=True) for size in (900, 37))
    assert rejected == same == [400, 401, 800]
    assert fields(whole) == {"x", "z"} and saved_bytes(whole) == saved_bytes(pieces)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_stream_follows_a_shape_that_persists(shape):
    records, labels = simple(4000)
    records[1000:] = map(SHAPES[shape], records[1000:])
    model, rejected = fed(records, labels, 500, lenient=True)
    assert rejected == list(range(1000, 1007))
    assert sum(map(int.__eq__, model.frozen().predict_many(records[-200:]), labels[-200:])) > 190
    assert model.model.counts()["fields_missing"] >= 1


def test_sparse_records_with_new_fields_are_never_set_aside():
    draw = random.Random(0)
    records = [{draw.choice("abcde") if row % 400 else f"new{row}": 1} for row in range(3000)]
    assert fed(records, [0, 1] * 1500, 100, lenient=True)[1] == []
