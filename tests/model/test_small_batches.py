"""A few rows are read by row and scored later. Neither may show in any answer, or in what is saved."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamboost import StreamBoostClassifier, StreamBoostRegressor
from streamboost.encoding.row_writer import RowWriter
from streamboost.errors import InputError
from streamboost.model.persistence import snapshot
from streamboost.model.scorecard import Scorecard

SIZE = 600
CONTAINERS = {
    "pandas": lambda frame: frame,
    "dicts": lambda frame: frame.to_dict("records"),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "polars": pl.from_pandas,
}


def shop():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "at": pd.date_range("2025-01-01", periods=SIZE, freq="37min", tz="Europe/Oslo"),
            "card": 2**60 + random.integers(40, size=SIZE),
            "city": random.choice(np.array(["Oslo", " Bergen", "Tromsø", None]), SIZE),
            "amount": np.where(random.random(SIZE) < 0.1, np.nan, random.random(SIZE)).astype(np.float32),
            "items": pd.array(random.choice([1, 2, None], SIZE), "Int64"),
            "took": pd.to_timedelta(random.integers(500, size=SIZE), "s").as_unit("ns"),
            "member": random.random(SIZE) < 0.5,
        }
    )
    return frame, frame.amount.fillna(0).to_numpy(float) + (frame.city == "Oslo").to_numpy()


def saved(model):
    header, arrays, _ = snapshot(model.model)
    return header, {name: array.tobytes() for name, array in arrays.items()}


def with_and_without_shortcuts(run, monkeypatch):
    write_batch, by_row = RowWriter.write_batch, []

    def counted(*arguments, **options):
        by_row.append(written := write_batch(*arguments, **options))
        return written

    monkeypatch.setattr(RowWriter, "write_batch", counted)
    found = run()
    assert sum(map(bool, by_row)) > 0.7 * len(by_row)
    monkeypatch.setattr(RowWriter, "write_batch", lambda *_, **__: None)
    monkeypatch.setattr(Scorecard, "can_defer", lambda *_: False)
    np.testing.assert_equal(found, run())


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_kind_of_field_in_every_container(container, monkeypatch):
    def run():
        (frame, y), model, answers = shop(), StreamBoostRegressor(time="at", entities=["card", "city"]), []
        for start in range(0, SIZE, 20):
            X = CONTAINERS[container](frame[start : start + 20])
            answers += [model.predict_many(X), model.predict_then_learn(X, y[start : start + 20], delay=7)]
        return list(map(np.asarray, answers)), saved(model)

    with_and_without_shortcuts(run, monkeypatch)


def test_numbers_in_columns_of_another_order(monkeypatch):
    def run():
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(SIZE, 3)), columns=list("bca")).assign(n=range(SIZE))
        model, y, answers = StreamBoostClassifier(), np.where(frame.a > 0, "up", "down"), []
        for start in range(0, SIZE, 20):
            X = frame[start : start + 20][list("abcn" if start % 40 else "nbca")]
            answers.append(model.predict_then_learn(X, y[start : start + 20], proba=True).to_numpy())
        return answers, saved(model)

    with_and_without_shortcuts(run, monkeypatch)


@pytest.mark.parametrize("options", [{}, {"threshold": 0.2}])
def test_a_few_dicts_of_numbers_with_gaps_and_other_keys(options, monkeypatch):
    def run():
        records = [dict(zip("abc", row, strict=True)) for row in np.random.default_rng(0).random((SIZE, 3)).tolist()]
        records[205]["c"], records[305]["c"], records[405]["c"], records[505]["c"] = None, np.nan, True, "0.5"
        records[250], records[350] = {"c": 1, "b": 0.5, "a": 0.25}, {"a": 0.75, "b": 0.5, "d": 3}
        model, y, answers = StreamBoostClassifier(**options), [each["a"] > 0.6 for each in records], []
        for start in range(0, SIZE, 10):
            X = records[start : start + 10]
            answers += [model.predict_many(X), model.predict_proba_many(X), model.frozen().predict_proba_many(X)]
            model.learn_many(X, y[start : start + 10])
        return answers, saved(model)

    with_and_without_shortcuts(run, monkeypatch)


def test_records_that_wait_for_rare_labels(monkeypatch):
    def run():
        (frame, y), model, answers = shop(), StreamBoostClassifier(time="at", entities=["card"]), []
        records, labels = frame.to_dict("records"), np.where(y > 1.65, "fraud", "fine")
        for start in range(0, SIZE, 20):
            answers.append(model.predict_then_wait(records[start : start + 20], range(start, start + 20), proba=True))
            known = range(max(start - 15, 0), start + 5)
            model.learn_labels(known, labels[known])
        return answers, saved(model)

    with_and_without_shortcuts(run, monkeypatch)


def test_a_bad_row_among_a_few_is_named_and_nothing_is_learned():
    model = StreamBoostRegressor()
    model.learn_many([{"a": n, "b": n % 3} for n in range(70)], range(70))
    before = saved(model)
    with pytest.raises(InputError, match="row 1: field 'a' holds numbers"):
        model.learn_many([{"a": 1, "b": 2}, {"a": "oops", "b": 2}], [1, 2])
    with pytest.raises(InputError, match="field 'b' has 1 values for 2 records"):
        model.learn_many({"a": [1, 2], "b": [2]}, [1, 2])
    assert saved(model) == before
