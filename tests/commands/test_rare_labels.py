"""Scans of tables that do not fit in memory, and whose positives are rare."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from streamboost import scan
from streamboost.commands.thresholds import Thresholds
from streamboost.engine.strata import Strata


def table(size, seed=0):
    """About 1 positive in 600, and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((size, 4), np.float32), columns=list("abcd"))
    chances = 1 / (1 + np.exp(8.5 - 1.5 * X.a.astype(float) - X.b.abs()))
    return X.assign(y=(rng.random(size) < chances).astype(int)), chances.to_numpy()


def assert_near_the_truth(made, truth, margin=1.03, bias=0.12):
    def loss(chances):
        return -np.mean(truth * np.log(chances) + (1 - truth) * np.log1p(-chances))

    assert loss(made) < margin * loss(truth)
    assert made.mean() == pytest.approx(truth.mean(), rel=bias)


@pytest.mark.parametrize("order", ["random", "positives first", "positives last", "on workers"])
def test_rare_positives_are_kept_and_probabilities_stay_unbiased(order):
    (train, _), (test, truth), options = table(1_200_000), table(100_000, 1), {"target": "y", "memory_mb": 8}
    if order != "random":
        train = train.sort_values("y", ascending=order != "positives first", kind="stable")
    train.to_parquet("a.parquet", index=False, row_group_size=200_000)
    if order == "on workers":
        with Client(
            processes=False, protocol="tcp", n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client:
            model = scan("a.parquet", client=client, **options)
        assert model.scan_summary["learned"] < len(train) / 2
    else:
        model = scan("a.parquet", **options)
    assert model.scan_summary["accuracy"] > 0.997  # the reserved rows have their weights too
    assert_near_the_truth(model.predict_proba_many(test)[1].to_numpy(), truth)


def test_rare_claims_are_kept_in_a_regression():
    (train, _), (test, truth) = table(1_200_000), table(100_000, 1)
    train.assign(y=train.y * 50.0).to_parquet("a.parquet")
    model = scan("a.parquet", target="y", loss="poisson", memory_mb=8)
    assert_near_the_truth(model.predict_many(test).to_numpy().clip(0, 49) / 50, truth, 1.04, 0.1)


@pytest.mark.parametrize(("loss", "memory_mb"), [(None, 16), ("poisson", 16), (None, 256)])
def test_the_mean_of_rare_positives_is_right_where_ids_have_features(loss, memory_mb):
    (train, _), (test, truth) = table(400_000), table(100_000, 1)
    for each in (train, test):
        each["shop"] = (each.pop("a") * 100).astype(int).astype(str)
    train.to_parquet("a.parquet")
    model = scan("a.parquet", target="y", entities=["shop"], memory_mb=memory_mb, **{"loss": loss} if loss else {})
    made = model.predict_many(test).clip(0, 0.99) if loss else model.predict_proba_many(test)[1]
    assert_near_the_truth(made.to_numpy(), truth, 1.1, 0.08)


@pytest.mark.parametrize("classifies", [True, False])
def test_a_worker_sends_every_row_that_the_engine_would_keep(classifies):
    rng = np.random.default_rng(0)
    labels, priorities = rng.choice(4, 200_000, p=[0.96, 0.03, 0.009, 0.001]), rng.random(200_000)
    kept = ~Strata(classifies).select(2000, labels, priorities)
    columns = {"Y": labels.astype(str).tolist()}
    sent = priorities < Thresholds("y", {}).lowered([(columns, priorities)], 2000).of_rows(columns)
    assert sent[kept].all() and sent.sum() < 3200
    assert (labels[kept] > 0).mean() > 0.15


def test_weights_undo_the_selection_of_a_sorted_input():
    rng, strata = np.random.default_rng(0), Strata(classifies=True)
    labels = priorities = np.zeros(0)
    for block in np.split(np.repeat([2.0, 0.0, 1.0], [3000, 396_900, 100]), 40):
        labels, priorities = np.r_[labels, block], np.r_[priorities, rng.random(len(block))]
        kept = ~strata.select(5000, labels, priorities)
        labels, priorities = labels[kept], priorities[kept]
    assert np.bincount(labels.astype(int), 1 / strata.chances(labels)) == pytest.approx([396_900, 100, 3000], rel=0.1)
    assert (labels == 1).sum() == 100


def test_a_sentinel_weight_is_capped_and_a_class_weight_is_not():
    (train, _), (test, _), made = table(20_000), table(5000, 1), {}
    train["y"] = (train.a + train.c > 2.5).astype(int)
    sentinels = np.where(train.index % 4000 == 7, 1e15, 1)
    for name, weights in {"plain": 1, "sentinels": sentinels, "by class": np.where(train.y, 1e4, 1)}.items():
        train.assign(w=weights).to_parquet("a.parquet")
        made[name] = scan("a.parquet", target="y", weight="w").predict_proba_many(test)[1]
    assert np.abs(made["sentinels"] - made["plain"]).mean() < 0.002
    assert made["by class"].mean() > 1.2 * made["plain"].mean()
