import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn import metrics

from streamboost import compare, replay
from streamboost.cli import main
from streamboost.errors import StreamBoostError
from streamboost.metrics.paired import mean_with_interval


@pytest.fixture
def table():
    """The present model is blind in one shop."""
    draw, size = np.random.default_rng(0), 6000
    table = pd.DataFrame(
        {"id": [f"0{n}" for n in range(size)], "at": pd.date_range("2025-01-01", periods=size, freq="h")}
    )
    table["x"], table["shop"], table["w"] = (
        draw.normal(size=size),
        draw.choice(["a", "b"], size),
        draw.uniform(1, 2, size),
    )
    table["risk"] = 1 / (1 + np.exp(2 - 3 * table.x))
    table["y"], table["old"] = (draw.random(size) < table.risk).astype(int), table.risk.where(table.shop == "a", 0.3)
    table.to_csv("labels.csv", index=False)
    table[["id", "old"]].to_csv("old.csv", index=False)
    return table


def test_ours_against_the_present_model(table, capsys):
    replay("labels.csv", target="y", id="id", ignore=["risk", "old", "w", "at"], delay=50, predictions="ours.parquet")
    ours = pd.read_parquet("ours.parquet")
    table[["id", "old"]][:-100].sample(frac=1, random_state=0).to_json("old.jsonl", orient="records", lines=True)
    flags = "compare labels.csv old.jsonl ours.parquet --target y --id id --time at --segment shop --weight w"
    with pytest.raises(SystemExit, match="0"):
        main([*flags.split(), "--json"])
    result = json.loads(capsys.readouterr().out)
    rows = table.assign(p=ours.proba_1)[:-100].query("0 < p < 1")
    assert (result["compared"], result["unpredicted"]) == (len(rows), len(table) - len(rows))
    for name, p in (("old.jsonl", rows.old), ("ours.parquet", rows.p)):
        scores = (metrics.log_loss, metrics.roc_auc_score, metrics.average_precision_score)
        wanted = [
            *(each(rows.y, p, sample_weight=rows.w) for each in scores),
            metrics.accuracy_score(rows.y, p > 0.5, sample_weight=rows.w),
        ]
        assert list(result["models"][name].values()) == pytest.approx(wanted)
    found = result["differences"]["ours.parquet"]

    def difference(some):
        return metrics.log_loss(some.y, some.p, sample_weight=some.w) - metrics.log_loss(
            some.y, some.old, sample_weight=some.w
        )

    assert (found["difference"], found["verdict"]) == (pytest.approx(difference(rows)), "better")
    assert [each["verdict"] == "better" for each in found["segments"]["shop"].values()] == [False, True]
    assert found["segments"]["shop"]["b"]["difference"] == pytest.approx(difference(rows[rows.shop == "b"]))
    assert len(found["over_time"]) == 10
    for each in found["over_time"]:
        assert each["difference"] == pytest.approx(difference(rows.loc[each["records"][0] : each["records"][1] - 1]))
    with pytest.raises(SystemExit, match="0"):
        main(flags.split())
    out = capsys.readouterr().out
    assert "ours.parquet is better than old.jsonl." in out and "Jan 2025" in out


@pytest.mark.parametrize("target", ["x", "shop"])
def test_blank_rows_keep_their_places_where_there_is_no_id(table, target):
    table.assign(w=table.w.astype(object).mask(table.index == 3000, "much")).to_csv("labels.csv", index=False)
    for name in ("ours.csv", "ours.parquet"):
        replay("labels.csv", target=target, ignore=["at", "id"], delay=200, predictions=name)
    result = compare("labels.csv", ["ours.parquet", "ours.csv"], target=target)
    assert result["unpredicted"] >= 202 and result["differences"]["ours.csv"]["difference"] == pytest.approx(0)


def test_a_regression_leaves_out_our_warm_up(table):
    replay("labels.csv", target="x", id="id", ignore=["at"], delay=200, predictions="ours.csv")
    ours = pd.read_csv("ours.csv").prediction
    result = compare("labels.csv", ["labels.csv:risk", "ours.csv", "old.csv"], target="x", id="id")
    assert result["unpredicted"] == 201
    assert result["models"]["ours.csv"]["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(table.x[201:], ours[201:])
    )
    result = compare("labels.csv", ["labels.csv:risk", "old.csv:old"], target="x", loss="quantile:0.9", score_from=1000)
    assert result["models"]["old.csv:old"]["pinball_loss"] == pytest.approx(
        metrics.mean_pinball_loss(table.x[1000:], table.old[1000:], alpha=0.9)
    )


def test_words_and_bare_classes(table):
    words = pd.DataFrame({"y": np.where(table.y, "fraud", "ok"), "rule": np.where(table.x > 1, "fraud", "ok")})
    words.assign(score=table.risk, old=table.old).to_csv("words.csv", index=False)
    pd.DataFrame({"proba_ok": 1 - table.old}).to_parquet("ok.parquet")
    result = compare("words.csv", ["words.csv", "ok.parquet"], target="y")
    wanted = [metrics.log_loss(table.y, each) for each in (table.risk, table.old)]
    assert [each["log_loss"] for each in result["models"].values()] == pytest.approx(wanted)
    result = compare("words.csv", ["words.csv:rule", "words.csv:score"], target="y")
    wanted = [metrics.zero_one_loss(table.y, each) for each in (table.x > 1, table.risk > 0.5)]
    assert [each["error_rate"] for each in result["models"].values()] == pytest.approx(wanted)


@pytest.mark.parametrize("name", ["reports.csv", "reports.parquet", "reports.jsonl"])
@pytest.mark.parametrize(("report", "default"), [(1, "0"), (1, 0), (True, "false"), ("fraud", "ok")])
def test_a_default_label_stands_for_blanks(table, name, report, default):
    records = [{"id": id_} | ({"y": report} if y else {}) for id_, y in zip(table.id, table.y, strict=True)]
    pd.DataFrame(records).to_csv("reports.csv", index=False)
    pd.DataFrame(records).to_parquet("reports.parquet")
    Path("reports.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(StreamBoostError, match="--default-label"):
        compare(name, ["old.csv", "labels.csv:risk"], target="y", id="id")
    result = compare(name, ["old.csv", "labels.csv:risk"], target="y", id="id", default_label=default)
    wanted = [metrics.log_loss(table.y, each) for each in (table.old, table.risk)]
    assert [each["log_loss"] for each in result["models"].values()] == pytest.approx(wanted)


def test_many_classes():
    draw = np.random.default_rng(0)
    labels, shares = draw.choice(list("abc"), 500), draw.dirichlet([2, 2, 2], (2, 500))
    pd.DataFrame({"y": labels}).to_csv("y.csv", index=False)
    for name, each in zip(("1.csv", "2.csv"), shares, strict=True):
        pd.DataFrame(each, columns=["proba_a", "proba_b", "proba_c"]).iloc[:, ::-1].to_csv(name, index=False)
    result = compare("y.csv", ["1.csv", "2.csv"], target="y")
    assert result["models"]["2.csv"]["log_loss"] == pytest.approx(metrics.log_loss(labels, shares[1]))
    assert result["differences"]["2.csv"]["verdict"] == "unclear"


@pytest.mark.parametrize(("carry_over", "widest"), [(0.0, 1.5), (0.9, 1.5), (0.99, 1.6)])
def test_the_interval_covers_whatever_the_autocorrelation(carry_over, widest):
    noise = lfilter([1], [1, -carry_over], np.random.default_rng(0).normal(size=(400, 5000)))[:, 1000:]
    intervals = np.array([mean_with_interval(each, np.ones(4000), np.arange(4000))[1] for each in noise])
    assert 0.9 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.99
    assert np.ptp(intervals, axis=1).mean() < widest * 2 * 1.96 * noise.mean(axis=1).std()


def test_records_of_one_time_are_no_independent_evidence():
    days = np.repeat(np.arange(3), 1000)
    assert mean_with_interval(days + 1.0, np.ones(3000), days) == (2, None)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ("p\n0.5\n", {}, "has 1 rows and the labels have 6,000"),
        ("id,p\nx,0.5\n", {"id": "id"}, "no --id in other.csv"),
        ("id,p\n01,7\n", {"id": "id"}, "outside 0 to 1"),
        ("id,p\n01,0.5\n02,high\n", {"id": "id"}, "line 3: 'p' must be a finite number"),
        ("id,a,b\n01,0.5,0.2\n", {"id": "id"}, "other.csv:COLUMN"),
        ("p\n0.5\n", {"target": "Label"}, "--target 'Label' matches no field"),
        ("id,p\n01,0\n", {"id": "id", "target": "w", "loss": "poisson"}, "poisson_deviance is not finite"),
        ("p\n0.5\n", {"time": "shop"}, "no usable time"),
        ("p\n0.5\n", {"score_from": "2025-02-01"}, "needs --time"),
        ("id,p\n01,0.5\n", {"id": "id", "score_from": 10}, "no record has both"),
    ],
)
def test_mistakes(table, other, options, message):
    Path("other.csv").write_text(other)
    with pytest.raises(StreamBoostError, match=message):
        compare("labels.csv", ["old.csv:old", "other.csv"], **{"target": "y"} | options)


@pytest.fixture
def words(table):
    table = table.assign(y=np.where(table.y, "fraud", "ok"), id=[f"-x{n}" for n in table.index], bit=table.y)
    table.assign(two=table.bit + 1, n=table.index).to_csv("words.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("target", "columns"),
    [
        ("y", lambda p: {"p_ok": 1 - p}),
        ("y", lambda p: {"OK": 1 - p}),
        ("y", lambda p: {"ok": 1 - p, "fraud": p}),
        ("y", lambda p: {"fraud": 0, "score": p}),
        ("y", lambda p: {"prediction": "ok", "Fraud probability": p}),
        ("bit", lambda p: {"0": 1 - p, "1": p}),
        ("bit", lambda p: {"0": p}),
        ("bit", lambda p: {"bit": p}),
        ("bit", lambda p: {"predict": 0, "p0": 1 - p, "p1": p}),
        ("bit", lambda p: {"y_true": 0, "y_pred": 0, "y_proba": p}),
        ("two", lambda p: {"score": p}),
    ],
)
def test_columns_as_others_name_them(words, target, columns):
    pd.DataFrame({"row": words.index * 1.0, **columns(words.risk)})[::-1].to_csv("other.csv", index=False)
    result = compare("words.csv", ["words.csv:old", "other.csv"], target=target, id="n,row")
    assert result["models"]["other.csv"]["log_loss"] == pytest.approx(metrics.log_loss(words.bit, words.risk))


def test_what_would_be_misread_is_refused(words):
    def against(other, **options):
        other.to_csv("other.csv", index=False)
        return compare("words.csv", ["words.csv:old", "other.csv"], target="y", **options)["differences"]["other.csv"]

    with pytest.raises(StreamBoostError, match="'id' in another order"):
        against(words[["id", "risk"]].rename(columns={"risk": "score"})[::-1])
    with pytest.raises(StreamBoostError, match="lowest for 'fraud'"):
        against(pd.DataFrame({"score": 1 - words.risk}))
    with pytest.raises(StreamBoostError, match="line 9: 'risk' must be a finite number"):
        against(words[["risk"]].astype(object).mask(words[["risk"]] == words.risk[7], "failed"))
    with pytest.raises(StreamBoostError, match="most labels repeat"):
        against(words[["shop", "risk"]], id="shop")
    for useless in (np.full(len(words), 0.9), np.random.default_rng(1).random(len(words))):
        assert against(pd.DataFrame({"id": words.id, "score": useless}))["verdict"] == "worse"
    words.assign(y=words.y.where(words.bit > 0)).to_csv("words.csv", index=False)
    with pytest.raises(StreamBoostError, match="If blanks are a class"):
        against(words[["risk"]])
    with pytest.raises(StreamBoostError, match=r"no column for \[0\].*no label is its \['ok'\]"):
        against(pd.DataFrame({"proba_ok": 1 - words.risk, "proba_fraud": words.risk}), default_label="0")


def test_classes_spelled_otherwise_are_refused_though_few_rows_have_labels(words):
    words.assign(y=words.y.where(words.index % 3 == 0)).to_csv("words.csv", index=False)
    pd.DataFrame({"proba_fine": 1 - words.risk, "proba_fraud": words.risk}).to_csv("other.csv", index=False)
    with pytest.raises(StreamBoostError, match=r"no column for \['ok'\].*no label is its \['fine'\]"):
        compare("words.csv", ["words.csv:old", "other.csv"], target="y")


def test_an_id_of_two_fields_in_any_format(table):
    pd.concat([table.assign(x=None)[:5], table, table[:7]]).to_csv("labels.csv", index=False)
    table.rename(columns={"risk": "yhat"})[["shop", "at", "yhat"]][::-1].to_parquet("other.parquet")
    result = compare("labels.csv", ["labels.csv:old", "other.parquet"], target="x", id="shop+at")
    assert [result[key] for key in ("compared", "unlabelled", "repeated")] == [len(table), 5, 7]
    assert result["models"]["other.parquet"]["mae"] == pytest.approx((table.x - table.risk).abs().mean())


def test_a_rule_is_compared_with_our_own_decisions(words):
    """These ids look like formulas, so our file has them after an apostrophe."""
    words[["id", "x", "y"]].assign(rule=np.where(words.x > 1, "fraud", "ok")).to_csv("words.csv", index=False)
    replay("words.csv", target="y", id="id", ignore=["rule"], threshold=0.1, predictions="ours.csv")
    ours = pd.read_csv("ours.csv").prediction[100:]
    found = compare("words.csv", ["words.csv:rule", "ours.csv"], target="y", id="id", score_from=100)["models"]
    scores = metrics.precision_recall_fscore_support(words.y[100:], ours, average="binary", pos_label="fraud")[:2]
    assert list(found["ours.csv"].values()) == pytest.approx([metrics.zero_one_loss(words.y[100:], ours), *scores])


def test_a_lower_guess_does_not_win_a_segment_that_happens_to_have_no_positives():
    y = np.arange(1000) % 100 == 99
    pd.DataFrame({"y": y, "part": np.arange(1000) // 90, "a": 0.01, "b": 0.001}).to_csv("y.csv", index=False)
    found = compare("y.csv", ["y.csv:a", "y.csv:b"], target="y", segment="part")["differences"]["y.csv:b"]
    assert {each["verdict"] for each in found["segments"]["part"].values()} == {"unclear"}


def test_a_win_by_calibration_alone_is_said_to_be_one(table, capsys):
    table.assign(risk=table.risk**0.1).to_csv("labels.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["compare", "labels.csv", "labels.csv:risk", "old.csv", "--target", "y", "--id", "id"])
    out = capsys.readouterr().out
    assert "old.csv is better" in out and "But labels.csv:risk puts the records in a better order" in out
