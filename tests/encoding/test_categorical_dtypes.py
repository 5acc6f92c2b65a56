"""A categorical dtype means categories, whatever they look like."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamboost as sb
from streamboost import sklearn

rng = np.random.default_rng(0)
SHOPS, EFFECTS = rng.integers(0, 100, 4000), rng.normal(size=100)
Y, PLAIN = EFFECTS[SHOPS], pd.DataFrame({"shop": SHOPS})
FRAMES = {
    "pandas": lambda: PLAIN.astype("category"),
    "floats": lambda: PLAIN.astype(float).astype("category"),
    "digits": lambda: PLAIN.astype(str).astype("category"),
    "polars": lambda: pl.DataFrame({"shop": SHOPS.astype(str)}, {"shop": pl.Categorical}),
    "enum": lambda: pl.DataFrame({"shop": SHOPS.astype(str)}, {"shop": pl.Enum(map(str, range(100)))}),
    "arrow": lambda: pa.table({"shop": pa.array(SHOPS).dictionary_encode()}),
}


def types(estimator):
    return estimator.model.encoder.schema.types


def assert_knows_the_shops(estimator):
    assert types(estimator) == {"shop": "category"} and estimator.model.encoder.schema.width == 1
    frozen = estimator.frozen()
    assert np.abs(frozen.predict_many(PLAIN) - Y).mean() < 0.1
    assert frozen.predict_one({"shop": 7}) == frozen.predict_one({"shop": "7"}) == pytest.approx(EFFECTS[7], abs=0.2)


@pytest.mark.parametrize("method", ["learn_many", "predict_then_learn"])
@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame(kind, method):
    estimator = sb.StreamBoostRegressor()
    getattr(estimator, method)(FRAMES[kind](), Y)
    assert_knows_the_shops(estimator)


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_scikit_learn(kind):
    assert_knows_the_shops(sklearn.StreamBoostRegressor().fit(FRAMES[kind](), Y).learner_)


@pytest.mark.parametrize("kind", FRAMES)
def test_a_parquet_file(kind, tmp_path):
    frame, path = FRAMES[kind](), tmp_path / "shops.parquet"
    if isinstance(frame, pl.DataFrame):
        frame.with_columns(y=Y).write_parquet(path)
    else:
        pq.write_table(pa.table(frame).append_column("y", pa.array(Y)), path, row_group_size=1500)
    assert_knows_the_shops(sb.scan(path, target="y"))
    sb.replay(path, target="y", model=tmp_path / "model")
    assert_knows_the_shops(sb.load(tmp_path / "model"))


def test_the_dictionary_encoding_of_a_parquet_column_is_no_dtype(tmp_path):
    PLAIN.assign(y=Y).to_parquet(path := tmp_path / "shops.parquet")
    assert "RLE_DICTIONARY" in pq.read_metadata(path).row_group(0).column(0).encodings
    assert types(sb.scan(path, target="y")) == {"shop": "number"}


def test_plain_values_stay_categories_after_a_restart(tmp_path):
    estimator, path = sb.StreamBoostRegressor(), tmp_path / "model"
    estimator.learn_many(PLAIN[:20].astype("category"), Y[:20])
    estimator.save(path)
    estimator = sb.load(path)
    for shop in SHOPS[20:100].tolist():
        estimator.learn_one({"shop": shop}, EFFECTS[shop])
    estimator.learn_many(PLAIN[100:1000], Y[100:1000])
    estimator.save(path)
    PLAIN.assign(y=Y)[1000:].to_csv(tmp_path / "shops.csv", index=False)
    sb.replay(tmp_path / "shops.csv", target="y", model=path)
    assert_knows_the_shops(sb.load(path))


def test_a_field_of_numbers_stays_one():
    estimator, other = sb.StreamBoostRegressor(), sb.StreamBoostRegressor()
    estimator.learn_many(PLAIN[:100], Y[:100])
    later = estimator.predict_then_learn(PLAIN[100:].astype("category"), Y[100:])
    assert types(estimator) == {"shop": "number"} and later.equals(other.predict_then_learn(PLAIN, Y)[100:])
