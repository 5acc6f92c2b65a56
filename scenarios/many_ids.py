"""A regression whose only field is an id. The ids' means have a spread of 1, and their labels a noise of 0.1."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import own_peak_memory, parser_of, timed

import streamboost
from streamboost import StreamBoostRegressor, sklearn

BLOCK, NOISE = 100_000, 0.1
random = np.random.default_rng(0)


def labelled(ids: np.ndarray, means: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    return pd.DataFrame({"id": ids}), means + random.normal(0, NOISE, len(ids))


def rmse(predict, means: np.ndarray) -> float:
    X, y = labelled(np.arange(len(means)), means)
    return float(np.sqrt(np.mean((np.asarray(predict(X)) - y) ** 2)))


def passing(n_ids: int) -> None:
    """A tenth of the records are of BLOCK ids that come again. Every other id comes once."""
    means, model, size = random.normal(size=BLOCK), StreamBoostRegressor(entities=["id"]), 10 * BLOCK // 9
    for first in range(BLOCK, BLOCK + n_ids, BLOCK):
        known, order = random.integers(BLOCK, size=size - BLOCK), random.permutation(size)
        ids, own = np.r_[known, first + np.arange(BLOCK)], np.r_[means[known], random.normal(size=BLOCK)]
        model.learn_many(*labelled(ids[order], own[order]))
        if (first // BLOCK) % (n_ids // BLOCK // 5) == 0:
            peak = own_peak_memory()
            print(f"after {first:,} ids that came once: peak {peak:.0f} MiB", flush=True)
    print(f"RMSE on those that come again: {rmse(model.frozen().predict_many, means):.3f}")


def million(_: int) -> None:
    """Five records for each id, shuffled."""
    means, ids = random.normal(size=10**6), random.permutation(5 * 10**6) // 5
    (X, y), model = labelled(ids, means[ids]), StreamBoostRegressor(entities=["id"])
    print(f"scan: RMSE {rmse(sklearn.StreamBoostRegressor(entities=['id']).fit(X, y).predict, means):.3f}")
    model.learn_many(X, y)
    with tempfile.TemporaryDirectory() as folder:
        model.frozen().save(path := Path(folder) / "frozen")
        error = rmse(streamboost.load(path).predict_many, means)
        print(f"stream, frozen: RMSE {error:.3f}, in a file of {path.stat().st_size / 1e6:.0f} MB")
    print(f"a backtest's copy takes {timed(lambda: model.model.frozen(explains=False))[1]:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (passing, million)}
    parser = parser_of(__doc__, parts)
    parser.add_argument("--ids", type=int, default=20_000_000, help="that come once")
    given = parser.parse_args()
    for name in given.only:
        parts[name](given.ids)
