"""`scan` beside LightGBM tuned by random search, and beside CatBoost. All have one thread, and times are CPU seconds.

TABLES holds Parquet files with a `target` column. Models train on the first 80% of a table, and are tested on the rest.
The peers stop early on the last tenth of the training rows. LightGBM's best trial there is then fitted again on all of
them. The search takes many minutes, so the peers' results are kept in --cache.
"""

import json
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
from common import geometric_mean, parser_of, show
from peers import Data, new_lightgbm, predictions_of, text_fields, with_categories
from scan_benchmark import TABLES, loss, loss_of_scan, write
from scipy.stats import loguniform, uniform
from sklearn.model_selection import ParameterSampler
from threadpoolctl import threadpool_limits

from streamboost import scan

N_TRIALS, MAX_ROUNDS, PATIENCE = 20, 1000, 20
SPACE = {
    "learning_rate": loguniform(0.04, 0.3),
    "num_leaves": loguniform(16, 256),
    "min_child_samples": loguniform(5, 200),
    "colsample_bytree": uniform(0.5, 0.5),
    "subsample": uniform(0.6, 0.4),
    "reg_lambda": loguniform(0.01, 30),
    "cat_smooth": loguniform(1, 100),
}
CATBOOST = {"iterations": 400, "learning_rate": 0.15}
Result = dict[str, float]


def split(data: Data, share: float) -> tuple[Data, Data]:
    size = len(data.y) - int(share * len(data.y))
    return data.rows(slice(size)), data.rows(slice(size, None))


def tuned_lightgbm(data: Data) -> Result:
    began = time.process_time()
    train, test = split(data._replace(X=with_categories(data.X)), 0.2)
    fit, validation = split(train, 0.1)
    trials = []
    for drawn in ParameterSampler(SPACE, N_TRIALS, random_state=0):
        settings = drawn | {name: round(drawn[name]) for name in ("num_leaves", "min_child_samples")}
        model = new_lightgbm(data.n_classes).set_params(n_estimators=MAX_ROUNDS, subsample_freq=1, **settings)
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        model.fit(fit.X, fit.y, eval_set=[(validation.X, validation.y)], callbacks=[stop])
        trials.append((*model.best_score_["valid_0"].values(), model, settings))
    _, best, settings = min(trials, key=lambda trial: trial[0])
    seconds, rounds = time.process_time() - began, best.best_iteration_
    before = loss(test, predictions_of(best, test.X, data.n_classes))
    best.set_params(n_estimators=rounds).fit(train.X, train.y)
    after = loss(test, predictions_of(best, test.X, data.n_classes))
    return {"loss": after, "seconds": seconds, "loss before refit": before, "rounds": rounds} | settings


def plain_catboost(data: Data) -> Result:
    """One fit. It is not tuned, and has fewer and longer steps than by default."""
    import catboost

    began, text = time.process_time(), text_fields(data.X)
    train, test = split(data._replace(X=data.X.fillna(dict.fromkeys(text, "?"))), 0.2)
    fit, validation = split(train, 0.1)
    kind = catboost.CatBoostClassifier if data.n_classes else catboost.CatBoostRegressor
    model = kind(**CATBOOST, cat_features=text, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(fit.X, fit.y, eval_set=(validation.X, validation.y), early_stopping_rounds=PATIENCE)
    seconds = time.process_time() - began
    return {"loss": loss(test, predictions_of(model, test.X, data.n_classes)), "seconds": seconds}


def cached(peer: Callable[[Data], Result], table: Path, cache: Path) -> Result:
    path = cache / f"{table.stem}.{peer.__name__}.json"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(peer(Data.read(table))))
    return json.loads(path.read_text())


def scanned(data: Data, folder: Path, effort: float, seed: int) -> Result:
    """The time includes reading the file."""
    train, test = split(data, 0.2)
    write(train, path := folder / "train.parquet")
    task, began = "classification" if data.n_classes else "regression", time.process_time()
    model = scan(path, target="target", task=task, threads=1, effort=effort, seed=seed)
    seconds = time.process_time() - began
    return {"loss": loss_of_scan(model, test), "seconds": seconds}


def contest(table: Path, cache: Path, folder: Path, n_seeds: int) -> dict[str, float]:
    data, results = Data.read(table), {}
    scanned(data.rows(slice(5000)), folder, 0.05, 0)  # loads the kernels
    for effort in (1, 4):
        runs = [scanned(data, folder, effort, seed) for seed in range(n_seeds)]
        results[f"effort={effort}"] = {figure: float(np.mean([run[figure] for run in runs])) for figure in runs[0]}
    results["CatBoost"], tuned = cached(plain_catboost, table, cache), cached(tuned_lightgbm, table, cache)
    row = {}
    for figure in ("loss", "seconds"):
        row[f"search's {figure}"] = tuned[figure]
        row |= {f"{name} {figure} ÷": result[figure] / tuned[figure] for name, result in results.items()}
    return row


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("tables", type=Path, metavar="TABLES")
    parser.add_argument("--names", nargs="+", default=TABLES, help="of the tables")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the peers' results")
    parser.add_argument("--seeds", type=int, default=3, help="a scan's figures are the mean over so many")
    given = parser.parse_args()
    pa.set_cpu_count(1)
    warnings.filterwarnings("ignore", "The argument 'eval_set'")  # LightGBM 4.6 has nothing else
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        paths = {name: given.tables / f"{name}.parquet" for name in given.names}
        rows = {name: contest(path, given.cache, Path(scratch), given.seeds) for name, path in paths.items()}
    ratios = [column for column in rows[given.names[0]] if "÷" in column]
    rows["**geometric mean**"] = {column: geometric_mean([row[column] for row in rows.values()]) for column in ratios}
    show("Loss and CPU seconds, over those of the search", [{"table": name} | row for name, row in rows.items()])
