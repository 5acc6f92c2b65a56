import io
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamboost.errors import InputError
from streamboost.sources.batch import Batch
from streamboost.sources.sketches import long_hashes

kinds = pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])


def table(size, seed=0, values=None):
    """Every row differs, unless each cell is one of a few `values`."""
    random = np.random.default_rng(seed)
    x = random.random(size).round(8) if values is None else random.integers(values, size=size)
    return pd.DataFrame({"x": x, "y": random.choice(["no", "yes"], size)})


def mended(frame, *rows):
    frame = frame.copy()
    frame.loc[list(rows), "y"] = "mended"
    return frame


def inserted(frame, row, count=1):
    return pd.concat([frame[:row], table(count, seed=9).assign(y="put in").astype(frame.dtypes), frame[row:]])


@pytest.fixture
def export(read_text):
    def export(frame, kind="csv", after=None, name="data", batch_rows=700):
        buffer = io.BytesIO()
        if kind == "jsonl":
            frame.to_json(buffer, orient="records", lines=True)
        else:
            getattr(frame, f"to_{kind}")(buffer, index=False)
        return read_text(buffer.getvalue(), name, position=after and after.position, batch_rows=batch_rows)

    return export


def xs(reading):
    return list(map(float, reading.column("x")))


EDITS = {
    "nothing": lambda old: old,
    "first cell": lambda old: mended(old, 0),
    "early cell": lambda old: mended(old, 30),
    "many in the middle": lambda old: mended(old, *range(500, 900)),
    "late cell": lambda old: mended(old, len(old) - 2),
    "first row deleted": lambda old: old[1:],
    "rows deleted": lambda old: old.drop([20, *range(700, 800), len(old) - 30]),
    "last row deleted": lambda old: old[:-1],
    "early row inserted": lambda old: inserted(old, 0),
    "late row inserted": lambda old: inserted(old, len(old) - 20),
}


@kinds
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("values", [None, 4])
def test_a_file_exported_again_gives_only_its_new_rows(export, kind, edit, values):
    old, new = table(1500, values=values), table(100, seed=1, values=values)
    new.loc[0, "y"] = "new"  # or it could be the very row that was deleted
    first, edited = export(old, kind), EDITS[edit](old)
    assert not export(edited, kind, first, name="other").rows
    second = export(pd.concat([edited, new]), kind, first, name="other")
    assert xs(second) == new.x.tolist()
    assert not export(pd.concat([edited, new]), kind, second).rows


def test_a_last_row_that_differs_is_taken_for_a_new_one(export):
    assert export(mended(table(500), 499), after=export(table(500))).column("y") == ["mended"]


@kinds
def test_the_format_and_the_order_of_columns_may_change(export, kind):
    whole = table(900)
    assert xs(export(whole[["y", "x"]], kind, export(whole[:800], "csv"))) == whole.x[800:].tolist()


@kinds
def test_a_small_file_is_known_too(export, kind):
    whole = table(16)
    assert xs(export(mended(whole, 5), kind, export(whole[:12], kind))) == whole.x[12:].tolist()


def test_a_cell_may_be_mended_in_what_an_earlier_export_added(export):
    whole = table(1200)
    second = export(whole[:1000], after=export(whole[:500]))
    assert xs(export(mended(whole, 700), after=second)) == whole.x[1000:].tolist()


def test_a_window_that_has_moved_on_gives_its_new_rows(export):
    whole = table(1300)
    assert xs(export(whole[300:], after=export(whole[:1000]))) == whole.x[1000:].tolist()


@kinds
def test_every_batch_is_a_checkpoint_before_and_after_the_mend(export, kind):
    whole = table(1000)
    first = export(whole[:600], kind, batch_rows=170)
    for done, _, position in first.checkpoints:
        first.position = position
        second = export(mended(whole, 3), kind, first, batch_rows=130)
        assert xs(second) == whole.x[done:].tolist()
        for more, _, later in second.checkpoints:
            second.position = later
            assert xs(export(mended(whole, 3), kind, second)) == whole.x[done + more :].tolist()


@kinds
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda old: old[:700], "its last rows are gone or changed"),
        (lambda old: mended(old, *range(990, 1000)), "many of its rows differ"),
        (lambda old: inserted(old, 500, 50), "50 rows put in"),
        (lambda old: inserted(old, 0, 300), "300 rows put in"),
    ],
)
def test_what_is_ambiguous_stops_with_the_cause_and_the_way_on(export, kind, edit, cause):
    with pytest.raises(InputError, match=f"{cause}.*standard input"):
        export(edit(table(1000)), kind, export(table(1000), kind))


def skewed(seed):
    return pd.DataFrame({"x": (np.random.default_rng(seed).random(3000) < 0.15).astype(int), "y": "no"})


NEW_FILES = {
    "distinct": lambda seed: table(300, seed),
    "four kinds": lambda seed: table(3000, seed, values=2),
    "two kinds": lambda seed: table(3000, seed, values=1),
    "skewed": skewed,
    "sorted": lambda seed: table(3000, seed, values=3).sort_values(["x", "y"]),
    "the same grid": lambda seed: table(500, seed).assign(x=range(500)),
    "a cycle": lambda seed: pd.DataFrame({"x": (np.arange(1000) + seed) % 70, "y": "no"}),
    "tiny": lambda seed: table(3, seed, values=50),
}


@pytest.mark.parametrize("make", NEW_FILES)
def test_a_new_file_of_the_same_name_is_learned(export, make):
    earlier = None
    for seed in range(25):
        earlier = export(frame := NEW_FILES[make](seed), after=earlier)
        assert xs(earlier) == frame.x.tolist()


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_position_without_sketches_goes_on_and_gains_one(export, kind):
    whole = table(1000)
    first = export(whole[:600], kind)
    del first.position["sketches"]
    second = export(whole[:800], kind, first)
    assert xs(second) == whole.x[600:800].tolist()
    assert xs(export(mended(whole, 1), kind, second)) == whole.x[800:].tolist()


def test_sketches_are_bounded(export, monkeypatch):
    monkeypatch.setattr("streamboost.sources.file_offsets.SPARE_SKETCHES", 3)
    earlier = None
    for seed in range(8):
        earlier = export(table(200, seed), after=earlier)
    assert len(earlier.position["sketches"]) == 4


def test_parquet_of_every_type_is_known_again(export):
    count = np.arange(400)
    whole = table(400).assign(
        at=pd.to_datetime(count, unit="h", utc=True),
        wait=pd.to_timedelta(count, unit="s"),
        shop=pd.Categorical(count % 5).rename_categories(list("abcde")),
        town=pd.Categorical(count % 2).rename_categories(["Oslo", "Rome"]),
        items=[[n, 1] for n in count],
        inner=[{"n": n} for n in count],
        raw=b"\xff",
        nothing=None,
        far=np.inf,
        gaps=pd.array([1, None] * 200),
    )
    assert xs(export(mended(whole, 7), "parquet", export(whole[:300], "parquet"))) == whole.x[300:].tolist()


CODES = st.text("019aeEfinN_-:.T \n\N{KELVIN SIGN}", max_size=6)
TRAPS = st.sampled_from(["1e5", "nan(1)", "0000-00-00", "2024-01-02", "2024-01-02 03:04 ", "1:30pm", "TRUE", "p7\n"])
MOMENTS = st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))
MIDNIGHTS = MOMENTS.map(lambda each: each.replace(hour=0, minute=0, second=0))


def hashes(column):
    return long_hashes(Batch({"x": column}, len(column), str, {}, has_header=not isinstance(column, list))).tolist()


@given(st.lists(CODES | TRAPS | st.none(), min_size=1) | st.lists(MOMENTS | MIDNIGHTS | st.none(), min_size=1))
def test_a_column_of_arrow_has_the_hashes_of_its_values(values):
    assert hashes(pa.array(values)) == hashes(values)
