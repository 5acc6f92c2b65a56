import numpy as np
import pandas as pd
import pytest

from streamboost import StreamBoostRegressor, load, replay, scan
from streamboost.errors import InputError, OptionError
from tests.support import saved_bytes

CLAIMS = {"target": "cost", "loss": "tweedie", "exposure": "years"}


@pytest.fixture
def policies(tmp_path):
    """A young driver costs 3 a year and any other 1, but the young are insured for less long."""
    rng = np.random.default_rng(0)
    young = rng.integers(2, size=6000)
    years = rng.uniform(0.05, 2, 6000) / (1 + 2 * young)
    frame = pd.DataFrame({"young": young, "years": years, "cost": rng.poisson((1 + 2 * young) * years)})
    frame.assign(at=frame.index, known=frame.index + 20).to_csv(tmp_path / "claims.csv", index=False)
    return frame


def assert_rates(model):
    assert model.frozen().predict_many([{"young": 0}, {"young": 1}]) == pytest.approx([1, 3], rel=0.15)
    assert "years" not in model.model.encoder.schema.fields


def test_a_scan_predicts_a_rate(policies, tmp_path):
    model = scan(tmp_path / "claims.csv", **CLAIMS, ignore=["at", "known"])
    assert_rates(model)
    assert model.scan_summary["tweedie_deviance"] < model.scan_summary["mean_tweedie_deviance"]


@pytest.mark.parametrize("late", [{"ignore": ["at", "known"]}, {"time": "at", "label_time": "known", "ignore": ["at"]}])
def test_a_replay_predicts_a_rate_and_keeps_to_its_exposure(policies, tmp_path, late):
    replay(tmp_path / "claims.csv", **CLAIMS, **late, model=tmp_path / "model")
    assert_rates(load(tmp_path / "model"))
    (tmp_path / "next.csv").write_text("at,known,cost\n1,2,3\n")
    with pytest.raises(OptionError, match="--exposure 'years' matches no field"):
        replay(tmp_path / "next.csv", model=tmp_path / "model")


def test_an_exposure_is_a_rate_with_a_weight(policies):
    X, cost, years = policies[["young"]][:300], policies.cost[:300], policies.years[:300]
    exposed, weighted = StreamBoostRegressor(loss="tweedie"), StreamBoostRegressor(loss="tweedie")
    for x, y, exposure in zip(X.to_dict("records"), cost, years, strict=True):
        exposed.learn_one(x, y, exposure=exposure)
    exposed.learn_one({"young": 1}, 0, exposure=0)
    weighted.learn_many(X, cost / years, years)
    weighted.learn_one({"young": 1}, None)
    assert saved_bytes(exposed) == saved_bytes(weighted)


@pytest.mark.parametrize("exposure", [0, -1, float("nan"), "long", 1e-40, float("inf")])
def test_a_bad_exposure_is_named(exposure):
    with pytest.raises(InputError, match="needs an exposure"):
        StreamBoostRegressor(loss="tweedie").learn_one({"a": 1}, 2, exposure=exposure)


def test_classes_have_no_exposure(policies, tmp_path):
    with pytest.raises(OptionError, match="for counts and costs"):
        replay(tmp_path / "claims.csv", target="young", exposure="years")
