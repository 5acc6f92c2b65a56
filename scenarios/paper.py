"""Tests the claims of Ridgeway's paper with recipe="paper". docs/paper.md gives the results."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import parser_of, show
from matplotlib.figure import Figure
from sklearn.datasets import make_friedman1
from sklearn.ensemble import BaggingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

from streamboost.engine import new_engine
from streamboost.options import Options
from streamboost.sklearn import StreamBoostRegressor

ROWS, NOISE, ROUNDS = 2000, 2.0, 800
SHRINKAGE, SHRINKAGES = 0.1, (1.0, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01)
TEST_X, TRUTH = make_friedman1(5000, random_state=1_000_000)


def true_error(predicted: np.ndarray) -> float:
    """The generalization error, less the noise that no model can predict."""
    return float(np.mean((predicted - TRUTH) ** 2))


def boosted(X: np.ndarray, y: np.ndarray, seed: int, shrinkage: float = SHRINKAGE) -> StreamBoostRegressor:
    return StreamBoostRegressor(recipe="paper", shrinkage=shrinkage, seed=seed).fit(X, y)


class NoSampling:
    """The scan's policy, except that every tree is fitted on all rows, including those that judge it."""

    def __init__(self, scan: Any) -> None:
        self.scan, self.start = scan, scan.start

    def route(self) -> Any:
        turn = self.scan.route()
        sampling = turn.plan.sampling._replace(fresh=turn.plan.sampling.end)
        growth = turn.plan.growth._replace(min_gain=0.0)  # or the trees soon stop splitting, unlike those on halves
        return turn._replace(plan=turn.plan._replace(sampling=sampling, growth=growth))


def path(X: np.ndarray, y: np.ndarray, seed: int, sampling: bool) -> pd.DataFrame:
    """ΔJ and the true error after each round. No public call goes on past the stop, so this drives the booster."""
    engine = new_engine(Options(recipe="paper", shrinkage=SHRINKAGE, seed=seed), "regression")
    engine.add_columns([False] * X.shape[1])
    engine.absorb(X, y, np.ones(len(y)))
    engine.scan.settle(len(y))
    policy, rounds = engine.scan if sampling else NoSampling(engine.scan), []
    for _ in range(ROUNDS):
        proposal = engine.booster.boost(policy)
        rounds.append({"delta_j": proposal.delta_j, "error": true_error(engine.frozen().predict(TEST_X)[:, 0])})
    return pd.DataFrame(rounds, range(1, ROUNDS + 1))


def trial(seed: int) -> dict[str, pd.Series]:
    X, y = make_friedman1(ROWS, noise=NOISE, random_state=seed)
    half, whole = path(X, y, seed, True), path(X, y, seed, False)
    models = {shrinkage: boosted(X, y, seed, shrinkage) for shrinkage in SHRINKAGES}
    errors = pd.Series({shrinkage: true_error(model.predict(TEST_X)) for shrinkage, model in models.items()})
    stop = len(models[SHRINKAGE].learner_.proposals)
    assert np.isclose(half.error[stop], errors[SHRINKAGE], rtol=1e-3), "the path is not the one that `fit` took"
    tree = DecisionTreeRegressor(random_state=seed)
    rivals = {
        "bagging": BaggingRegressor(tree, 100, random_state=seed),
        "pasting": BaggingRegressor(tree, 100, max_samples=0.5, bootstrap=False, random_state=seed),
        "one tree": GridSearchCV(tree, {"max_leaf_nodes": [16, 32, 64, 128, 256]}),
    }
    methods = {name: true_error(model.fit(X, y).predict(TEST_X)) for name, model in rivals.items()}
    stopping = {
        "first round with ΔJ below 0": (half.delta_j < 0).idxmax(),
        "round of the stop": stop,
        "round of the lowest error": half.error.idxmin(),
        "error at the stop": half.error[stop],
        "lowest error": half.error.min(),
        "last error": half.error[ROUNDS],
    }
    return {
        "delta_j": half.delta_j,
        "half": half.error,
        "whole": whole.error,
        "stopping": pd.Series(stopping),
        "shrinkage": errors,
        "sampling": pd.Series({"half-samples": half.error.min(), "no sampling": whole.error.min()}),
        "methods": pd.Series({"boosting": errors[SHRINKAGE]} | methods),
    }


def tabulate(title: str, results: pd.DataFrame, ranked: bool = True) -> None:
    table = pd.DataFrame({"mean": results.mean(), "standard error": results.sem()})
    if ranked:
        table["trials in which it beats the row above"] = (results.diff(axis=1) < 0).sum().iloc[1:]
    show(title, table.reset_index(names="").to_dict("records"))


def plot(results: dict[str, pd.DataFrame], output: Path) -> None:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    (stopping, shrinkage), (sampling, methods) = figure.subplots(2, 2)
    means = {name: each.mean() for name, each in results.items()}
    limits = {"xlabel": "round", "ylabel": "true error", "ylim": (0, 3 * means["half"].min())}

    stopping.set(title="ΔJ and the true error", **limits)
    gate = stopping.twinx()
    lines = stopping.plot(means["half"], label="true error") + gate.plot(means["delta_j"], "C1", lw=0.8, label="ΔJ")
    lines.append(stopping.axvline(means["stopping"]["round of the stop"], color="k", ls="--", label="the stop"))
    gate.axhline(0, color="C1", lw=0.5)
    reach = 6 * means["delta_j"].iloc[ROUNDS // 2 :].abs().mean()
    gate.set(ylabel="ΔJ", ylim=(-reach / 3, reach))
    gate.legend(handles=lines)

    shrinkage.errorbar(SHRINKAGES, means["shrinkage"], results["shrinkage"].sem(), marker="o")
    shrinkage.set(title="Shrinkage", xlabel="λ", ylabel="true error at the stop", xscale="log", ylim=0)
    sampling.plot(means["half"], label="half-samples")
    sampling.plot(means["whole"], "--", label="no sampling")
    sampling.set(title="Sampling", **limits)
    sampling.legend()
    methods.bar(means["methods"].index, means["methods"], yerr=results["methods"].sem())
    methods.set(title="Ways to use trees", ylabel="true error")
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "docs/images/paper.png")
    given = parser.parse_args()
    trials = [trial(seed) for seed in range(given.trials)]
    results = {name: pd.DataFrame([each[name] for each in trials]).reset_index(drop=True) for name in trials[0]}
    tabulate("Stopping", results["stopping"], ranked=False)
    tabulate("True error at the stop, by λ", results["shrinkage"])
    tabulate("Lowest true error on the path", results["sampling"].iloc[:, ::-1])
    tabulate("True error by method", results["methods"].iloc[:, ::-1])
    plot(results, given.output)
