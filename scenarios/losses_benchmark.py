"""The accuracy of each loss beside its peers, and the speed of each loss.

    python scenarios/losses_benchmark.py TABLES [--only PART ...] [--rows N]

TABLES holds motor_claims, motor_cost, health_cost, flchain and support2 as Parquet files. Models train on the first 80%
of each and are tested on the rest. A stream goes on learning there, and each record is predicted before it is learned.
"""

import argparse
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from river import anomaly, datasets, preprocessing
from sklearn import metrics, mixture, model_selection, neighbors
from sksurv import ensemble
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from streamboost import StreamBoostDensity, StreamBoostRegressor, sklearn
from streamboost.losses import parse_loss

SEEDS = (0, 1, 2)
COSTS = [
    ("motor_claims", "ClaimNb", "poisson", {"objective": "poisson"}),
    ("motor_cost", "ClaimAmount", "tweedie", {"objective": "tweedie"}),
    ("health_cost", "meddol", "tweedie", {"objective": "tweedie"}),
    ("health_cost", "meddol", "quantile:0.5", {"objective": "quantile", "alpha": 0.5}),
    ("health_cost", "meddol", "quantile:0.9", {"objective": "quantile", "alpha": 0.9}),
    ("health_cost", "meddol", "huber:100", {"objective": "huber", "alpha": 100}),
]


def read(folder, name, rows):
    frame = pd.read_parquet(folder / f"{name}.parquet")[:rows]
    return frame.astype({column: "category" for column in frame if frame[column].dtype.kind not in "fib"})


def split(size):
    return slice(int(0.8 * size)), slice(int(0.8 * size), None)


def scanned(X, y, weights=None, **options):
    return sklearn.StreamBoostRegressor(**options).fit(X, y, weights).learner_.frozen()


def costs(given):
    """Error as a share of LightGBM's."""
    for table, target, loss, objective in COSTS:
        X = read(given.tables, table, given.rows)
        exposure = X.pop("Exposure").to_numpy() if "Exposure" in X else np.ones(len(X))
        y, (train, test) = X.pop(target).to_numpy() / exposure, split(len(X))
        peer = lightgbm.LGBMRegressor(**objective, verbose=-1, n_jobs=1).fit(X[train], y[train], exposure[train])
        made = [peer.predict(X[test])]
        made += [scanned(X[train], y[train], exposure[train], loss=loss, seed=s).predict_many(X[test]) for s in SEEDS]
        made += [StreamBoostRegressor(loss=loss, seed=s).predict_then_learn(X, y, w=exposure)[test] for s in SEEDS]
        measure = parse_loss(loss).traits.measures[0]
        errors = np.average([measure.term(y[test], np.asarray(each)) for each in made], 1, exposure[test])
        scan, stream = (errors[1:] / errors[0]).reshape(2, -1).mean(axis=1)
        yield f"{table}, {loss}: LightGBM's {measure.name} {errors[0]:.4g}; scan {scan:.3f}, stream {stream:.3f}"


def survival(given):
    for table, time_field, event_field in (("flchain", "futime", "death"), ("support2", "time", "event")):
        X = read(given.tables, table, given.rows)
        times, events, (train, test) = X.pop(time_field).to_numpy(), X.pop(event_field).to_numpy() > 0, split(len(X))
        signed = np.where(events, np.maximum(times, 1e-9), -times)
        dense = pd.get_dummies(X, drop_first=True, dtype=float)
        dense = ((dense - dense[train].mean()) / dense[train].std()).fillna(0)
        peers = {"Cox": CoxPHSurvivalAnalysis(alpha=1), "boosting": ensemble.GradientBoostingSurvivalAnalysis()}
        outcomes = Surv.from_arrays(events[train], times[train])
        risks = {name: [peer.fit(dense[train], outcomes).predict(dense[test])] for name, peer in peers.items()}
        risks["scan"] = [scanned(X[train], signed[train], loss="survival", seed=s).predict_many(X[test]) for s in SEEDS]
        risks["stream"] = [
            StreamBoostRegressor(loss="survival", seed=s).predict_then_learn(X, signed)[test] for s in SEEDS
        ]
        scores = {
            name: np.mean([concordance_index_censored(events[test], times[test], each)[0] for each in made])
            for name, made in risks.items()
        }
        yield f"{table}, concordance: {listed(scores)}"


def lumps(size, gaussian):
    """Eight lumps in ten dimensions. Each is skewed, flat or peaked along each axis, and then sheared."""
    rng = np.random.default_rng(0)
    shapes = [rng.exponential(size=(size, 10)), rng.uniform(-2, 2, (size, 10)), rng.laplace(size=(size, 10))]
    lump = rng.integers(8, size=size)
    noise = rng.normal(size=(size, 10)) if gaussian else np.choose(rng.integers(3, size=(8, 10))[lump], shapes)
    noise[:, 1::2] += rng.uniform(-0.7, 0.7, (8, 5))[lump] * noise[:, ::2]
    return rng.normal(0, 3, (8, 10))[lump] + rng.uniform(0.4, 1.5, (8, 10))[lump] * noise


def density(given):
    for gaussian in (False, True):
        X = lumps(given.rows or 50_000, gaussian)
        train, test = split(len(X))
        mixtures = [mixture.GaussianMixture(count, random_state=0).fit(X[train]) for count in (4, 8, 16, 32)]
        widths = {"bandwidth": [0.5, 0.7, 0.9, 1.2]}
        kernel = model_selection.GridSearchCV(
            neighbors.KernelDensity(), widths, cv=[(np.arange(500, train.stop), np.arange(500))]
        )
        scores = {
            "Gaussian mixture (by BIC)": min(mixtures, key=lambda each: each.bic(X[train])).score(X[test]),
            "kernel estimate": kernel.fit(X[train]).best_estimator_.score_samples(X[test][:2000]).mean(),
            "scan": scanned(X[train], np.zeros(train.stop), loss="density").predict_many(X[test]).mean(),
            "stream": StreamBoostDensity().predict_then_learn(X)[test].mean(),
        }
        yield f"{'Gaussian' if gaussian else 'mixed'} lumps, log density: {listed(scores)}"


def anomalies(given):
    records, labels = zip(*datasets.Shuttle().take(given.rows), strict=True)
    peer, model, made = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), StreamBoostDensity(), []
    for record in records:
        made.append((peer.score_one(record), model.score_one(record), -model.predict_one(record)))
        peer.learn_one(record)
        model.learn_one(record)
    names = ("HalfSpaceTrees", "score_one", "log density alone")
    scores = {name: metrics.roc_auc_score(labels, each) for name, each in zip(names, np.transpose(made), strict=True)}
    yield f"Shuttle, AUC: {listed(scores)}"


def speed(given):
    """Records a CPU second, as a share of squared error's."""
    X = lumps(given.rows or 200_000, gaussian=False)
    y = np.exp(np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 30) * np.random.default_rng(1).gamma(4, size=len(X))
    seconds = {}
    for loss in ("squared", "absolute", "huber", "quantile:0.9", "poisson", "gamma", "tweedie", "survival", "density"):
        StreamBoostRegressor(loss=loss).learn_many(X[:2000], y[:2000])  # compiles
        began = time.process_time()
        StreamBoostRegressor(loss=loss, threads=1).learn_many(X, y)
        seconds[loss] = time.process_time() - began
    yield f"speed: {listed({loss: seconds['squared'] / each for loss, each in seconds.items()})}"


def listed(scores):
    return ", ".join(f"{name} {score:.3f}" for name, score in scores.items())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (costs, survival, density, anomalies, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rows", type=int, help="use no more rows than this, for a quick look")
    given = parser.parse_args()
    for name in given.only:
        for line in parts[name](given):
            print(line, flush=True)
