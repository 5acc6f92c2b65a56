import numpy as np
import pytest

from streamboost import StreamBoostRegressor


@pytest.mark.parametrize(("loss", "role"), [("tweedie", "exposure"), ("survival", "event")])
def test_a_late_label_brings_its_exposure_or_event(follow, loss, role):
    rng = np.random.default_rng(0)
    a, y = rng.random((2, 300)).tolist()
    extra = (rng.uniform(0.1, 2, 300) if role == "exposure" else rng.integers(2, size=300)).tolist()
    messages = [{"id": "bare", "label message": True, "y": 1.0}]
    for n in range(300):
        messages += [{"id": n, "a": a[n]}, {"id": n, "label message": True, "y": y[n], "extra": extra[n]}]
    summary, model = follow(messages, id="id", loss=loss, **{role: "extra"})
    direct = StreamBoostRegressor(loss=loss)
    direct.learn_many({"a": a}, y, **{role: extra})
    assert (summary["learned"], summary["set_aside"]) == (300, 1)
    assert model.predict_many({"a": a}) == direct.predict_many({"a": a})


def test_a_record_that_never_claims_counts_for_its_own_exposure(follow):
    messages = []
    for n in range(600):
        messages += [{"@": n, "id": n, "years": 4.0}]
        messages += [{"@": n, "id": n, "label message": True, "y": 2, "years": 4.0}] * (n % 2)
    _, model = follow(messages, id="id", loss="tweedie", exposure="years", default_label="0", label_wait=3)
    assert model.frozen().predict_one({}) == pytest.approx(1 / 4, rel=0.1)
