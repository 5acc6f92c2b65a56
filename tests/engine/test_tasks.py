import numpy as np
import pytest

from streamboost.engine import LEARN, STEP, new_engine, restore_engine, restore_frozen
from streamboost.errors import OptionError
from streamboost.options import Options


def test_the_task_density_and_the_loss_density_are_one_engine():
    X, steps = np.random.default_rng(0).normal(size=(3000, 1)), np.zeros(3000, STEP)
    steps["action"], steps["row"], steps["weight"] = LEARN, np.arange(3000), 1
    engine = new_engine(Options(loss="density"), "regression")
    engine.add_columns([False])
    engine.run(X, steps)
    learning = restore_engine(Options(), "density", engine.to_arrays())
    frozen = restore_frozen(Options(), "density", engine.frozen().to_arrays())
    assert engine.task == learning.task == frozen.task == "density"
    assert np.array_equal(learning.predict(X), engine.predict(X))
    assert frozen.predict(X).mean() == pytest.approx(-np.log(2 * np.pi * np.e) / 2, abs=0.1)


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        ("density", {"loss": "huber"}, "its own loss"),
        ("density", {"increment": "spline"}, "learned by trees"),
        ("classification", {"loss": "density"}, "must be 'log'"),
        ("regression", {"loss": "densty"}, "one of absolute, density"),
        ("ranking", {}, "task must be"),
    ],
)
def test_options_that_do_not_suit_the_task_are_refused(task, options, words):
    with pytest.raises(OptionError, match=words):
        new_engine(Options(**options), task)
