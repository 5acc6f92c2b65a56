import multiprocessing
import queue
import threading

import numpy as np
import pytest

from streamboost import StreamBoostRegressor, evaluate, load
from streamboost.bagging import Bag

X = np.random.default_rng(0).normal(size=(300, 3))
y = X[:, 0]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def succeeds_in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@pytest.mark.parametrize("make", [StreamBoostRegressor, lambda: Bag(StreamBoostRegressor(), 3)], ids=["one", "bag"])
@pytest.mark.parametrize("work", ["learn", "predict", "save"])
def test_a_child_gets_a_whole_model_while_another_thread_uses_it(make, work, tmp_path):
    model, stop = make(), threading.Event()
    model.learn_many(X, y)
    calls = {
        "learn": lambda: model.learn_many(X, y),
        "predict": lambda: model.predict_many(X),
        "save": lambda: model.save(tmp_path / "parent"),
    }

    def repeat():
        while not stop.is_set():
            calls[work]()

    def use():
        model.learn_many(X, y)
        model.save(tmp_path / "child")
        assert (load(tmp_path / "child").predict_many(X) == model.predict_many(X)).all()
        (learned,) = {each.model.engine.learned for each in getattr(model, "members", [model])}
        assert learned % len(X) == 0

    (thread := threading.Thread(target=repeat)).start()
    try:
        assert all(succeeds_in_a_child(use) for _ in range(4))
    finally:
        stop.set()
        thread.join()


def test_a_fork_does_not_wait_for_an_evaluation_that_waits_for_data():
    model, data = StreamBoostRegressor(), queue.Queue()
    (thread := threading.Thread(target=evaluate, args=(model, iter(data.get, None)))).start()
    assert succeeds_in_a_child(lambda: model.learn_many(X, y))
    data.put(None)
    thread.join()


def test_a_fork_lets_a_thread_finish_that_holds_one_model_and_needs_others():
    models, stop = [StreamBoostRegressor() for _ in range(4)], threading.Event()

    def nest():
        while not stop.wait(0.001):
            with models[0].model.lock:
                for each in [*models[1:], StreamBoostRegressor()]:
                    each.learn_many(X, y)

    (thread := threading.Thread(target=nest)).start()
    try:
        assert all(succeeds_in_a_child(lambda: [each.learn_many(X, y) for each in models]) for _ in range(4))
    finally:
        stop.set()
        thread.join()
