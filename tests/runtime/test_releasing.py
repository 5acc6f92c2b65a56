"""Only a better model goes out. The clock here is made up: it moves with each batch."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import mean_poisson_deviance

import streamboost
from streamboost.errors import ModelFileError
from streamboost.kafka.publishing import to_message
from streamboost.model.challenge import Challenger, Trial
from streamboost.model.predictor import Predictor
from streamboost.options import Options
from streamboost.runtime import releasing
from streamboost.runtime.loop import Run
from streamboost.runtime.settings import ReplayOptions, divide
from tests.runs import Messages

DAY = 5000  # labels


@pytest.fixture
def learn(monkeypatch):
    now = [1000]
    monkeypatch.setattr(releasing, "time", SimpleNamespace(monotonic=lambda: now[0], time=lambda: now[0]))

    def learn(records, seconds_a_batch=15, batch_rows=100, **options):
        """The counts, and each predictor that was in service."""
        options, served = {"target": "y", "task": "classification", "model": "model"} | options, {}
        with Run(divide(options, ReplayOptions, Options)[0], options) as run:
            releases = releasing.Releases(run, SimpleNamespace(publish="frozen", publish_seconds=60), None)

            def watch(_):
                now[0] += seconds_a_batch
                releases.publish_if_due()
                if predictor := releases.gate.incumbent:
                    served[predictor.version] = predictor

            run.state.position = {}
            run.follow(Messages(records, batch_rows, False), watch=watch)
            releases.publish_last()
            run.saver.wait()
            return releases.counts(), [*served.values(), streamboost.load("frozen")]

    return learn


@pytest.fixture
def accuracy(make_records):
    X = make_records(2000, seed=99)
    y = np.array([each.pop("y") for each in X])
    return lambda predictor: (np.array(predictor.predict_many(X)) == y).mean()


def relabelled(records, wrong):
    random = np.random.default_rng(0)
    labels = {"flipped": lambda y: 1 - y, "shuffled": lambda _: int(random.integers(2)), "zeros": lambda _: 0}[wrong]
    return [each | {"y": labels(each["y"])} for each in records]


def test_on_steady_labels_models_go_out_and_the_last_is_the_learner_s(learn, make_records):
    counts, served = learn(make_records(2 * DAY))
    assert counts["models_published"] > 15 and counts["models_held_back"] <= 1
    assert served[-1].version == streamboost.load("model").version


@pytest.mark.parametrize("wrong", ["shuffled", "zeros", "flipped"])
def test_a_day_of_wrong_labels_reaches_no_replica(learn, make_records, accuracy, caplog, wrong):
    learn(make_records(DAY))
    bad_day = relabelled(make_records(DAY, seed=1), wrong)
    for half in (bad_day[: DAY // 2], bad_day[DAY // 2 :]):  # a restart does not let the model out
        counts, served = learn(half)
        assert min(map(accuracy, served)) > 0.85 and counts["models_held_back"] > 3
    assert accuracy(streamboost.load("model")) < 0.7 and "held back the model" in caplog.text
    counts, served = learn(make_records(DAY, seed=2))
    assert min(map(accuracy, served)) > 0.85 and served[-1].version == streamboost.load("model").version


def test_a_day_of_flipped_labels_that_comes_at_once_is_held_back_and_can_be_rolled_back(learn, make_records, accuracy):
    good = learn(make_records(DAY))[1][-1].version
    shutil.copy("model", "backup")
    counts, served = learn(relabelled(make_records(DAY, seed=1), "flipped"), batch_rows=DAY)
    assert counts["models_held_back"] and min(map(accuracy, served)) > 0.85
    assert accuracy(streamboost.load("model")) < 0.3
    counts, served = learn(make_records(300, seed=2))
    assert counts["models_held_back"] and min(map(accuracy, served)) > 0.85
    shutil.copy("backup", "model")
    assert learn([])[1][-1].version == good


@pytest.mark.parametrize(("share", "wrong"), [(0.1, "zeros"), (0.003, "flipped")])
def test_a_model_with_no_skill_is_guarded_too(learn, make_records, share, wrong):
    chances = np.random.default_rng(5).random(2 * DAY).tolist()
    records = [x | {"y": int(chance < share)} for x, chance in zip(make_records(2 * DAY), chances, strict=True)]
    served = learn(records[:DAY] + relabelled(records[DAY:], wrong))[1]
    assert DAY - 1000 < served[-1].n_learned <= DAY


def noisy(make_records, size, seed, bias, slope):
    """The log odds of a positive are bias + slope * a."""
    records, draws = make_records(size, seed), np.random.default_rng(seed + 50).logistic(size=size).tolist()
    return [x | {"y": int(bias + slope * x["a"] > draw)} for x, draw in zip(records, draws, strict=True)]


@pytest.mark.parametrize(("bias", "slope"), [(-2.5, 1.5), (0, 0.6)])
def test_a_day_on_which_half_of_the_positives_are_lost_is_held_back(learn, make_records, bias, slope):
    assert learn(noisy(make_records, DAY, 0, bias, slope))[0]["models_held_back"] <= 1
    halved = [x | {"y": x["y"] * (n % 2)} for n, x in enumerate(noisy(make_records, DAY, 1, bias, slope))]
    assert learn(halved)[1][-1].n_learned <= DAY + 1200
    assert learn(noisy(make_records, DAY, 2, bias, slope))[1][-1].n_learned == 3 * DAY


def test_fewer_positives_are_believed_where_the_fields_explain_them(learn, make_records):
    calm = [x for x in noisy(make_records, DAY, 1, -2.5, 1.5) if x["a"] < 0.7]
    counts, served = learn(noisy(make_records, DAY, 0, -2.5, 1.5) + calm)
    assert counts["models_held_back"] <= 2 and served[-1].n_learned == DAY + len(calm)


def test_a_new_concept_goes_out_although_it_partly_reverses_the_old(learn, make_records):
    def labelled(seed, a, b):
        return [x | {"y": int(a * x["a"] + b * x["b"] > 0)} for x in make_records(DAY, seed)]

    counts, served = learn(labelled(0, 1, 0) + labelled(1, -1, 1))
    assert counts["models_held_back"] <= 3 and served[-1].n_learned == 2 * DAY


def test_a_challenger_is_completed_as_it_was_frozen(make_records):
    X = make_records(4000)
    y, model = [each.pop("y") for each in X], streamboost.StreamBoostClassifier()
    model.learn_many(X[:2000], y[:2000])
    challenger, expected = Challenger(model.model), model.frozen()
    model.learn_many([x | {"new": 1.0} for x in X[2000:]], [2 * each for each in y[2000:]])
    assert expected.profile.fields and to_message(challenger.completed()) == to_message(expected)


def test_a_write_that_fails_is_not_counted(learn, make_records, monkeypatch):
    def save_once(predictor, path, save=Predictor.save):
        if Path(path).exists():
            raise ModelFileError("the store is away")
        save(predictor, path)

    monkeypatch.setattr(Predictor, "save", save_once)
    assert learn(make_records(2000))[0]["models_published"] == 1


def test_swapped_labels_that_last_go_out_and_so_does_a_rollback(learn, make_records, accuracy):
    good = learn(make_records(DAY))[1][-1].version
    shutil.copy("model", "backup")
    assert accuracy(learn(relabelled(make_records(DAY, seed=1), "flipped"), seconds_a_batch=5000)[1][-1]) < 0.15
    shutil.copy("backup", "model")
    counts, served = learn([])
    assert served[-1].version == good and not counts["models_held_back"]


def test_labels_that_stay_senseless_are_believed_after_two_days(learn, make_records, accuracy):
    learn(make_records(DAY))
    counts, served = learn(relabelled(make_records(DAY, seed=1), "shuffled"), seconds_a_batch=5000)
    assert counts["models_held_back"] > 10 and accuracy(served[-1]) < 0.7


def test_a_trial_s_losses_are_those_of_the_predictor_although_fields_and_classes_have_come(make_records):
    X = make_records(3000)
    y = [["no", "yes"][each.pop("y")] for each in X]
    other = streamboost.StreamBoostClassifier()  # its columns and classes are in another order
    rows = slice(next(n for n, label in enumerate(y) if label != y[0]), 900)
    other.learn_many([dict(reversed(each.items())) for each in X[rows]], y[rows])
    X[2000:] = [each | {"new": 1.0} for each in X[2000:]]
    y[2500::10] = ["maybe"] * 50
    model, old = streamboost.StreamBoostClassifier(), other.frozen()
    model.learn_many(X, y)
    expected = [-np.log(old.predict_proba_one(x).get(label, 1e-6)) for x, label in zip(X[-300:], y[-300:], strict=True)]
    assert Trial.of_latest(model.model, 300).losses(old) == pytest.approx(expected, rel=1e-4)


def test_under_a_deviance_a_forecast_of_nothing_is_no_constant_to_beat(learn, make_records):
    def counts(seed, wrong=False):
        records = make_records(3000, seed)
        return [x | {"y": 5 * (records[n - wrong]["a"] > 0)} for n, x in enumerate(records)]

    learn(counts(0), task="regression", loss="poisson")
    trial = Trial.of_latest(streamboost.load("model").model, 500)
    expected = mean_poisson_deviance(trial.labels, np.full(500, trial.labels.mean()))
    assert trial.constant_losses().mean() == pytest.approx(expected, rel=0.01)
    served = learn(counts(1, wrong=True), task="regression")[1]
    assert served[-1].predict_one({"a": -1.0, "b": 0.0, "shop": "s1"}) < 1


def test_a_regression_is_tried_on_its_own_scale(learn, make_records):
    def amounts(seed, wrong=False):
        records = make_records(3000, seed)
        return [x | {"y": 1e6 + 10 * (records[n - wrong]["a"])} for n, x in enumerate(records)]

    learn(amounts(0), task="regression")
    counts, served = learn(amounts(1, wrong=True), task="regression")
    assert counts["models_held_back"] > 3
    assert served[-1].predict_one({"a": 1.0, "b": 0.0, "shop": "s1"}) == pytest.approx(1e6 + 10, abs=2.5)
