import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss

from streamboost import StreamBoostClassifier, StreamBoostRegressor, evaluate, replay
from streamboost.inspection import verdict

X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=6000)})


@pytest.mark.parametrize(
    ("labels", "start", "words"),
    [
        (X.x[:12] > 0, None, "too few labels"),
        (pd.Series(X.index == 5), 100, "of one class"),
        (X.x > -2, None, "beats every baseline: ROC AUC"),
        (X.x > 2, None, "beats every baseline: average precision"),
    ],
)
def test_a_verdict_needs_evidence(labels, start, words):
    assert words in verdict.verdict(evaluate(StreamBoostClassifier(), (X[: len(labels)], labels), score_from=start))


@pytest.mark.parametrize(("loss", "name", "level"), [("quantile:0.9", "pinball_loss", 0.9), ("absolute", "mae", 0.5)])
def test_the_constant_of_a_quantile_is_that_quantile(loss, name, level):
    noise = np.random.default_rng(1).lognormal(size=len(X))
    summary = evaluate(StreamBoostRegressor(loss=loss), (X, noise), delay=100, score_from=1000)
    best = mean_pinball_loss(noise[1000:], np.full(5000, np.quantile(noise, level)), alpha=level) * (
        1 + (name == "mae")
    )
    assert summary[f"mean_{name}"] == pytest.approx(best, rel=0.005)
    assert "beats every" not in verdict.verdict(summary)
    pairs = zip(X.to_dict("records"), noise, strict=True)
    in_batches = evaluate(StreamBoostRegressor(loss=loss), pairs, delay=100, score_from=1000)
    assert in_batches[f"mean_{name}"] == summary[f"mean_{name}"]


def test_the_quantile_knows_no_label_that_is_still_to_come():
    summary = evaluate(StreamBoostRegressor(loss="absolute"), (X, np.where(X.index < 3000, 1.0, 2.0)), delay=2999)
    assert summary["mean_mae"] == 1


def test_a_period_that_passes_midnight_names_both_days():
    start = pd.Timestamp("2018-04-07 20:40").timestamp()
    assert verdict.period({"times": [start, start + 23 * 3600]}) == "7 Apr 2018 20:40 – 8 Apr 19:40"


def test_a_frozen_predictor_that_loses_to_a_baseline_is_said_to():
    walk = np.random.default_rng(0).normal(size=len(X)).cumsum()
    summary = evaluate(StreamBoostRegressor(), (X, walk))
    assert summary["frozen"]["beaten_by"][0] == "last_label_rmse"
    assert "a baseline beats it: repeating the last label." in " ".join(verdict.conditions(summary))
    assert evaluate(StreamBoostRegressor(), (X, X.x))["frozen"]["beaten_by"] == []


def test_labels_that_are_only_positives_get_no_verdict(write):
    records = [{"x": n % 7, "y": 1 if n % 7 == 0 else None} for n in range(700)]
    assert "There is no verdict" in verdict.verdict(replay(write("a.csv", records), target="y", default_label=""))
