"""The time and size of a long run's report, and `explain_many` beside LightGBM's `pred_contrib`.

python scenarios/explaining.py [RECORDS] [FOLDER]

The checkpoint and its report are kept in FOLDER, if one is named.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from common import seconds

from streamboost import StreamBoostClassifier

PIECE, EXPLAINED, SMALLEST_FIT = 100_000, 2000, 20_000
SHOPS = ["groceries", "fuel", "travel", "gaming", "jewellery", "pharmacy"]


def payments(start: int, stop: int, total: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Made-up payments. The pattern of fraud changes after 40% of them, and again after 70%."""
    rng, size = np.random.default_rng(start), stop - start
    shops = rng.integers(len(SHOPS), size=size)
    X = pd.DataFrame(
        {
            "amount": rng.lognormal(3.5, 0.8, size).round(2),
            "distance_km": rng.exponential(40, size).round(1),
            "account_days": rng.integers(1, 1500, size),
            "hour": rng.integers(24, size=size),
            "attempts": 1 + rng.poisson(0.6, size),
            "shop": pd.Categorical.from_codes(shops, SHOPS),
        }
        | {f"signal_{number}": rng.normal(size=size) for number in range(4)}
    )
    large, far, new = np.log(X.amount) - 3.5, X.distance_km / 40, np.exp(-X.account_days / 300)
    patterns = [
        2.5 * large + 1.5 * far - 4,
        3.5 * (X.hour < 6) + 2.5 * np.isin(shops, [3, 4]) + large - 4,
        6 * new + 1.5 * X.attempts + 2 * (shops == 2) + large - 6.5,
    ]
    odds = np.choose(np.digitize(np.arange(start, stop) / total, [0.4, 0.7]), patterns) + X.signal_0 * X.signal_1 / 2
    return X, np.where(rng.logistic(scale=0.4, size=size) < odds, "fraud", "fine")


def main(size: int, folder: Path) -> None:
    model, saved, page = StreamBoostClassifier(seed=1), folder / "payments.sb", folder / "report.html"
    for start in range(0, size, PIECE):
        model.learn_many(*payments(start, min(start + PIECE, size), size))
    model.save(saved)
    command = [sys.executable, "-m", "streamboost", "report", str(saved), "--output", str(page)]
    taken = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    print(f"report on {size:,} records: {taken:.2f} s for the whole command, {page.stat().st_size / 1e6:.2f} MB")

    X, y = payments(size, size + max(min(size, PIECE), SMALLEST_FIT), size)
    forest = model.frozen().engine.forest
    shape = {"num_leaves": round(forest.n_leaves.mean()), "max_depth": int(forest.splits["depth"].max()) + 1}
    settings = {"objective": "binary", "min_data_in_leaf": 5, "verbose": -1} | shape
    peer, X = lightgbm.train(settings, lightgbm.Dataset(X, y == "fraud"), model.n_trees), X[:EXPLAINED]
    peer_leaves = sum(tree["num_leaves"] for tree in peer.dump_model()["tree_info"])
    contenders = {
        "explain_many, one thread": (forest.n_leaves.sum(), lambda: model.explain_many(X)),
        "LightGBM, one thread": (peer_leaves, lambda: peer.predict(X, pred_contrib=True, num_threads=1)),
        "LightGBM, all cores": (peer_leaves, lambda: peer.predict(X, pred_contrib=True, num_threads=0)),
    }
    for name, (leaves, work) in contenders.items():
        print(f"{name:26}{EXPLAINED / seconds(work):>10,.0f} rows a second; {model.n_trees} trees, {leaves:,} leaves")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000, Path(sys.argv[2] if len(sys.argv) > 2 else scratch))
