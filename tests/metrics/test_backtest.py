"""A run's summary, against scikit-learn and pandas on the predictions that it wrote."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamboost as sb
from streamboost.cli.printing import Progress, describe
from streamboost.errors import OptionError
from streamboost.model.persistence import snapshot

LATE = {"target": "y", "time": "at", "label_time": "known"}
START = pd.Timestamp("2025-03-03")


def payments(size=12_000):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"at": START + pd.to_timedelta(np.arange(size), "min"), "amount": draw.normal(size=size)})
    table["shop"], table["w"] = draw.choice(list("abcd"), size), draw.uniform(0.5, 2, size)
    risk = 1 / (1 + np.exp(5 - 2 * table.amount - (table.shop == "c")))
    table["known"] = table["at"] + pd.to_timedelta(draw.uniform(10, 20, size).round(2), "h")
    return table.assign(y=(draw.random(size) < risk).astype(int))


def sales(days=120, n_stores=20):
    """Each store has a week of its own, which barely changes. Labels take two days."""
    draw = np.random.default_rng(1)
    day, store = np.divmod(np.arange(days * n_stores), n_stores)
    table = pd.DataFrame({"at": START + pd.to_timedelta(day, "D"), "store": [f"s{each}" for each in store]})
    amounts = draw.uniform(0, 1000, (n_stores, 7))[store, day % 7] + draw.normal(size=len(day))
    return table.assign(known=table["at"] + pd.Timedelta("2D"), y=amounts)


def backtest(table, **options):
    """The summary, and the records beside their predictions."""
    table.to_parquet("in.parquet")
    summary = sb.replay("in.parquet", predictions="out.parquet", **LATE | options)
    return summary, table.join(pd.read_parquet("out.parquet"))


def expected(rows):
    y, p, said, w = rows.y, rows.proba_1.fillna(0), rows.prediction.astype(int), {"sample_weight": rows.w}
    return {
        "scored": len(rows),
        "accuracy": pytest.approx(metrics.accuracy_score(y, said, **w)),
        "log_loss": pytest.approx(metrics.log_loss(y, p, labels=[0, 1], **w)),
        "precision": pytest.approx(metrics.precision_score(y, said, **w)) if said.any() else None,
        "recall": pytest.approx(metrics.recall_score(y, said, **w)),
        "alert_rate": pytest.approx(np.average(said, weights=rows.w)),
        "positive_rate": pytest.approx(np.average(y, weights=rows.w)),
        "predicted_rate": pytest.approx(np.average(p, weights=rows.w)),
        "roc_auc": pytest.approx(metrics.roc_auc_score(y, p, **w), abs=0.004),
        "average_precision": pytest.approx(metrics.average_precision_score(y, p, **w), abs=0.02),
    }


def assert_agrees(found, rows):
    wanted = expected(rows)
    assert {key: found[key] for key in wanted} == wanted


def test_the_warm_up_is_stated_and_not_scored():
    summary, rows = backtest(payments(), weight="w")
    made = rows.dropna(subset="prediction")
    assert (summary["warm_up"], summary["scored"]) == (len(rows) - len(made), len(made))
    assert summary["warm_up"] > 600
    for key in ("accuracy", "roc_auc", "average_precision"):
        assert summary[key] == expected(made)[key]
    delays = (rows.known - rows["at"]).dt.total_seconds()
    assert list(summary["label_delay"].values()) == pytest.approx(
        delays.quantile([0.5, 0.9, 0.99, 1]).tolist(), rel=0.045
    )
    text = "\n".join(describe(summary))
    assert f"the first {summary['warm_up']:,} records" in text
    assert "average precision" in text and "accuracy" not in text
    json.dumps(summary, allow_nan=False)


@pytest.mark.parametrize("start", [2880, "2880", "2025-03-05", pd.Timestamp("2025-03-05"), 1741132800, "1741132800000"])
def test_scoring_starts_at_a_record_or_a_time(start):
    summary, rows = backtest(payments(5000), weight="w", score_from=start, model="m")
    assert_agrees(summary, rows[2880:])
    assert sb.replay("in.parquet", model="m")["scored"] == summary["scored"]


def test_segments_stretches_and_thresholds():
    summary, rows = backtest(payments(), weight="w", score_from=3000, segment="Shop", model="m")
    rows, segments = rows[3000:], summary["segments"]["Shop"]
    for shop, part in rows.groupby("shop"):
        assert_agrees(segments[shop], part)
    losses = [each["log_loss"] for each in segments.values()]
    assert losses == sorted(losses, reverse=True) and next(iter(segments)) == "c"
    for point in sb.load("m").model.metrics.curve(least=2000):
        assert_agrees(point, part := rows.loc[point["records"][0] : point["records"][1] - 1])
        assert point["times"][0] == pytest.approx(
            rows["at"].get(point["records"][0], part["at"].iloc[0]).timestamp(), abs=3600
        )
    assert "average_precision" in summary["curve"][0]
    for row in summary["thresholds"][2:12]:
        alerts, w = rows.proba_1 >= row["threshold"], {"sample_weight": rows.w}
        wanted = metrics.precision_score(rows.y, alerts, **w), metrics.recall_score(rows.y, alerts, **w)
        assert (row["precision"], row["recall"]) == pytest.approx(wanted, abs=0.01)
        assert row["alert_rate"] == pytest.approx(np.average(alerts, weights=rows.w), abs=0.005)
    assert_agrees(sb.inspect("m")["recent"] | {"scored": 1000}, rows.sort_values("known", kind="stable")[-1000:])


def test_the_constant_knows_only_the_labels_that_had_come():
    summary, rows = backtest(payments(5000), weight="w", score_from=3000)
    come = rows.sort_values("known")
    shares = ((come.y * come.w).cumsum() / come.w.cumsum()).to_numpy()[come.known.searchsorted(rows["at"], "right") - 1]
    assert summary["constant_log_loss"] == pytest.approx(
        metrics.log_loss(rows.y[3000:], shares[3000:], sample_weight=rows.w[3000:])
    )
    assert summary["beaten_by"] == []


def test_it_says_when_a_stores_own_last_week_wins():
    summary, rows = backtest(sales(), entities=["store"], score_from="2025-03-24", segment="store")
    scored = rows["at"] >= "2025-03-24"
    for key, said in [
        ("rmse", rows.prediction),
        *((k, rows.groupby("store").y.shift(n)) for k, n in (("entity_last_rmse", 2), ("last_week_rmse", 7))),
    ]:
        assert summary[key] == pytest.approx(metrics.root_mean_squared_error(rows.y[scored], said[scored]), rel=1e-4)
    assert summary["last_week_rmse"] < summary["rmse"] < summary["last_label_rmse"]
    assert summary["beaten_by"] == ["last_week_rmse"]
    assert "A baseline wins: each store's last label on the same weekday" in "\n".join(describe(summary))
    one = rows[scored & (rows.store == "s3")]
    assert summary["segments"]["store"]["s3"]["mae"] == pytest.approx(
        metrics.mean_absolute_error(one.y, one.prediction)
    )


def test_a_baseline_that_forecasts_nothing_gets_no_free_deviance():
    draw = np.random.default_rng(0)
    X, counts = pd.DataFrame({"shop": draw.integers(20, size=3000)}), draw.poisson(0.3, 3000)
    summary = sb.evaluate(sb.StreamBoostRegressor(loss="poisson", entities=["shop"]), (X, counts))
    assert (
        min(summary["last_label_poisson_deviance"], summary["entity_last_poisson_deviance"])
        > summary["mean_poisson_deviance"]
    )


def test_the_frozen_score_is_that_of_copies_published_at_intervals():
    table = sales(days=42)
    summary, rows = backtest(table, entities=["store"], publish_seconds="7d")
    model, served = sb.StreamBoostRegressor(time="at", entities=["store"]), pd.Series(np.nan, table.index)
    X = table.drop(columns="y")
    # A label that is due at a record's time comes before it, and a copy is made between the two.
    for first in range(0, len(table), 140):
        week = slice(first, first + 140)
        if first:
            model.learn_labels(list(table.index[first - 40 : first - 20]), table.y[first - 40 : first - 20])
            served[week] = model.frozen().predict_many(X[week].drop(columns="known"))
        for day in range(first, first + 140, 20):
            if day > first and day >= 40:
                model.learn_labels(list(table.index[day - 40 : day - 20]), table.y[day - 40 : day - 20])
            model.predict_then_wait(
                X[day : day + 20].drop(columns="known"), list(table.index[day : day + 20]), label_wait="9d"
            )
    frozen = summary["frozen"]
    assert (frozen["scored"], frozen["copies"], frozen["oldest_seconds"]) == (700, 5, 6 * 86_400)
    assert frozen["rmse"] == pytest.approx(metrics.root_mean_squared_error(table.y[140:], served[140:]))
    assert frozen["learner"]["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(table.y[140:], rows.prediction[140:])
    )


@pytest.mark.parametrize("first", ["no", "yes"])
def test_a_frozen_copy_loses_what_the_tracker_gains(first):
    """The label wanders, and the field says nothing of it."""
    labels = np.where((np.sin(np.arange(1, 6001) / 15) > 0) == (first == "yes"), "yes", "no")
    frozen = sb.evaluate(sb.StreamBoostClassifier(), (np.random.default_rng(0).normal(size=(6000, 1)), labels))[
        "frozen"
    ]
    assert frozen["sampled"] and frozen["scored"] > 1000
    assert frozen["accuracy"] < 0.7 < 0.9 < frozen["learner"]["accuracy"]


@pytest.mark.parametrize("labels", [["b", "a"], ["a", "b"], ["c", "a", "b"]])
def test_a_frozen_copy_keeps_what_the_trees_know(labels):
    x = np.arange(3000) % len(labels)
    assert sb.evaluate(sb.StreamBoostClassifier(), (x[:, None], np.array(labels)[x]))["frozen"]["accuracy"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": "top:5%", "entities": ["shop"]},
        {"task": "regression", "entities": ["shop"], "publish_seconds": "5h", "interval": 0.8},
    ],
)
def test_nothing_depends_on_batches_or_restarts(follow, options):
    table = payments(2200).assign(at=lambda t: t["at"].astype(str), known=lambda t: t.known.astype(str))
    records, options = table.to_dict("records"), LATE | options | {"segment": "shop", "score_from": 700}
    whole = snapshot(follow(records, 5000, **options)[1]).arrays
    for crash in (5, 3, 1, 6):

        def watch(run, batches=iter(range(1, 1000)), crash=crash):  # noqa: B008
            if run.reader:
                run.commit()
                if next(batches) == crash:
                    raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            follow(records, 97, {"watch": watch}, model="m", **options)
    parts = snapshot(follow(records, 13, model="m", **options)[1]).arrays
    assert [name for name in whole | parts if whole[name].tobytes() != parts[name].tobytes()] == []


def test_segments_are_bounded_and_none_is_lost():
    size = 3000
    X = [{"x": n % 7, "user": None if n % 10 == 1 else f"u{n}"} for n in range(size)]
    summary = sb.evaluate(
        sb.StreamBoostRegressor(ignore=["user"]), zip(X, map(float, range(size)), strict=True), segment="user"
    )
    segments = summary["segments"]["user"]
    assert len(segments) <= 1001 and segments["(missing)"]["scored"] == 300
    assert sum(each["scored"] for each in segments.values()) == summary["scored"] == size - 1


def test_evaluate_gives_the_summary_of_replay():
    table = payments(9000)
    summary, _ = backtest(table.drop(columns="w"), segment="shop", score_from="2025-03-05")
    model, X = sb.StreamBoostClassifier(time="at"), table.drop(columns=["y", "w"])
    found = sb.evaluate(model, (X, table.y), label_time="known", segment="shop", score_from="2025-03-05")
    for key in ("log_loss", "segments", "frozen", "label_delay", "warm_up", "thresholds", "curve"):
        assert found[key] == summary[key]


def test_delays_are_seen_when_labels_come_as_messages(follow):
    records = [{"id": n, "x": n % 3, "@": 10.0 * n} for n in range(500)]
    labels = [{"id": n, "y": n % 2, "label message": True, "@": 10.0 * n + 305} for n in range(460)]
    summary, _ = follow(sorted(records + labels, key=lambda each: each["@"]), id="id")
    assert summary["label_delay"]["median"] == 300  # by the records' clock


def test_the_log_leads_with_average_precision_when_positives_are_rare(caplog):
    payments(5000).to_parquet("in.parquet")
    sb.replay("in.parquet", **LATE, watch=(runs := []).append)
    with caplog.at_level("INFO"):
        Progress(None)._log(runs[-1].figures())
    assert "so far, recent log_loss" in caplog.text and "accuracy" not in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segment": "shops"}, "--segment 'shops' matches no field. Did you mean 'shop'"),
        ({"score_from": "soon"}, "a count of records, or a time"),
        ({"score_from": -5}, "a count of records, or a time"),
        ({"score_from": "2025-03-04"}, "needs --time"),
        ({"publish_seconds": 60}, "needs --time"),
    ],
)
def test_mistakes(options, message):
    payments(200).to_parquet("in.parquet")
    with pytest.raises(OptionError, match=message):
        sb.replay("in.parquet", target="y", **options)


def test_a_resumed_run_may_start_its_scores_afresh_but_not_in_the_past():
    table = payments(3000)
    table[:2000].to_parquet("a.parquet"), table[2000:].to_parquet("b.parquet")
    sb.replay("a.parquet", model="m", **LATE)
    with pytest.raises(OptionError, match="in this model's past"):
        sb.replay("b.parquet", model="m", score_from=1500)
    assert sb.replay("b.parquet", model="m", score_from=2400)["scored"] == 600
