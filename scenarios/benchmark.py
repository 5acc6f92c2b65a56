"""Accuracy and speed on streams, beside River, Vowpal Wabbit, retrained LightGBM and any peers in FOLDER/peers.csv.

FOLDER holds Parquet files with a `target` column. Without it, the streams are River's bundled data and generators.
peers.csv has the columns stream, peer and error. The errors of peers that are run here are cached.
It prints the tables of docs/results.md, and the first of docs/speed.md.
"""

import hashlib
import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
from common import geometric_mean, one_by_one, parser_of, seconds, show, timed
from matplotlib.figure import Figure
from peers import Data, scores
from river import datasets
from river.datasets import synth

from streamboost import StreamBoostClassifier, StreamBoostRegressor

ROOT = Path(__file__).parent.parent
SEEDS, DELAY, TIMED_RECORDS = (1, 2, 3), 500, 8000
VARIANTS = {
    "default": {},
    "effort=0.25": {"effort": 0.25},
    "effort=4": {"effort": 4},
    "tracker=False": {"tracker": False},
}
VERSIONS = ", ".join(f"{name} {version(name)}" for name in ("river", "vowpalwabbit", "lightgbm"))
RATIOS = ["ratio", "log loss ÷ LightGBM's", "late error ÷ LightGBM's"]


def folder_streams(folder: Path) -> dict[str, Data]:
    return {path.stem: Data.read(path) for path in sorted(folder.glob("*.parquet"))}


def river_streams() -> dict[str, Data]:
    def take(*parts: Any) -> Data:
        """One after another, so that the concept changes between them."""
        rows = [x | {"target": y} for part in parts for x, y in part.take(12_000 // len(parts))]
        return Data.of(pd.DataFrame(rows))

    return {
        "agrawal": take(*(synth.Agrawal(rule, seed=rule) for rule in (0, 3, 6))),
        "bananas": take(datasets.Bananas()),
        "chick_weights": take(datasets.ChickWeights()),
        "friedman": take(synth.FriedmanDrift("gra", (4000, 8000), seed=1)),
        "hyperplane": take(synth.Hyperplane(seed=1, n_drift_features=5, mag_change=0.001)),
        "phishing": take(datasets.Phishing()),
        "sea": take(*(synth.SEA(rule, noise=0.1, seed=rule) for rule in (0, 2, 3))),
        "segment": take(datasets.ImageSegments()),
        "trump_approval": take(datasets.TrumpApproval()),
    }


class Cache:
    """Scores of slow peers, by peer, versions and the content of the data."""

    def __init__(self, path: Path) -> None:
        self.path, self.known = path, json.loads(path.read_text()) if path.exists() else {}

    def scores(self, peer: Callable[..., Any], data: Data, *start: int) -> dict[str, float]:
        """`start`, a delay or a split, goes to the peer, and scoring begins there."""
        content = pd.util.hash_pandas_object(data.X, index=False).to_numpy().tobytes() + data.y.tobytes()
        key = f"{peer.__name__}{list(start)}; {VERSIONS}; {hashlib.sha256(content).hexdigest()[:16]}"
        if key not in self.known:
            self.known[key] = scores(data, peer(data, *start), *start)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps(self.known, indent=1))
        return self.known[key]

    def errors(self, data: Data) -> dict[str, float]:
        slow = {"river_arf": peers.river_arf, "vw": peers.vw, "lgbm_retrain": peers.lightgbm_retrained}
        errors = {name: self.scores(peer, data)["error"] for name, peer in slow.items()}
        return errors | {"last_label": scores(data, np.append(np.nan, data.y[:-1]))["error"]}


def new_model(data: Data, **options: Any) -> Any:
    return (StreamBoostClassifier if data.n_classes else StreamBoostRegressor)(threads=1, **options)


def ours(data: Data, start: int = 0, delay: int = 0, seeds: tuple[int, ...] = SEEDS, **options: Any) -> pd.Series:
    """The mean scores and the median rate."""
    runs, outputs = [], {"proba": True} if data.n_classes else {}
    for seed in seeds:
        model = new_model(data, seed=seed, **options)
        predicted, taken = timed(model.predict_then_learn, data.X, data.y, delay, **outputs)
        if data.n_classes:
            predicted = predicted.reindex(columns=range(data.n_classes))
        runs.append(scores(data, predicted, start) | {"rate": len(data.y) / taken})
    table = pd.DataFrame(runs)
    return pd.Series({**table.mean(), "rate": table["rate"].median()})


def accuracy(data: Data, result: pd.Series, errors: pd.Series, cache: Cache) -> dict[str, Any]:
    row = {"error": result["error"], "best peer": errors.idxmin(), "its error": errors.min()}
    row[RATIOS[0]] = result["error"] / errors.min()
    if data.n_classes:
        row[RATIOS[1]] = result["log_loss"] / cache.scores(peers.lightgbm_retrained, data)["log_loss"]
    if len(data.y) > 2 * DELAY:
        late = cache.scores(peers.lightgbm_retrained, data, DELAY)
        row[RATIOS[2]] = ours(data, DELAY, DELAY)["error"] / late["error"]
    return row


def speed(data: Data, batch: float) -> dict[str, float]:
    first = data.rows(slice(TIMED_RECORDS))
    records, labels = first.records(), first.y.tolist()
    loop, arf, tree = (
        len(labels) / seconds(lambda new=new: one_by_one(new(data), records, labels))
        for new in (new_model, peers.new_arf, peers.new_hoeffding_tree)
    )
    vw = peers.native_vw_rate(data)
    ratios = {
        "batch ÷ ARF": batch / arf,
        "batch ÷ VW": batch / vw,
        "loop ÷ ARF": loop / arf,
        "loop ÷ tree": loop / tree,
    }
    return {"batch": batch, "loop": loop, "ARF": arf, "tree": tree, "VW": vw} | ratios


def with_means(table: pd.DataFrame, columns: Any) -> list[dict[str, Any]]:
    means = {name: geometric_mean(table[name]) for name in columns if name in table}
    return [*table.reset_index(names="stream").to_dict("records"), {"stream": "**mean**"} | means]


def plot(points: dict[str, tuple[float, float]], untimed: pd.Series, path: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for (name, point), marker in zip(points.items(), "o^vsDPX", strict=True):
        axes.scatter(*point, s=60, marker=marker, label=name, color="C0" if "streamboost" in name else "C1")
    for (name, ratio), style in zip(untimed.nsmallest(3).items(), ("--", "-.", ":"), strict=False):
        axes.axhline(ratio, color="grey", linestyle=style, linewidth=1, label=f"{name} (not timed)")
    axes.set(xscale="log", yscale="log", xlabel="records a second, one thread", ylabel="error ÷ the best peer's")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}")
    axes.set_title("Geometric means over the classification streams")
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def compare(streams: dict[str, Data], listed: dict[str, pd.Series], cache: Cache, plot_path: Path) -> None:
    classified = [name for name, data in streams.items() if data.n_classes]
    for data in streams.values():
        ours(data.rows(slice(300)), seeds=(1,))  # loads the kernels
    errors = pd.DataFrame({name: listed[name] if name in listed else cache.errors(streams[name]) for name in streams}).T
    best = errors.min(axis=1)
    results = {
        variant: pd.DataFrame({name: ours(data, **options) for name, data in streams.items()}).T
        for variant, options in VARIANTS.items()
    }

    default = results["default"]
    rows = [accuracy(data, default.loc[name], errors.loc[name], cache) for name, data in streams.items()]
    table = pd.DataFrame(rows, list(streams))
    show("Errors", with_means(table, RATIOS))
    print(f"Streams lost: {', '.join(table.index[table['ratio'] > 1]) or 'none'}.\n")
    if not classified:
        return

    rates = pd.DataFrame([speed(streams[name], default["rate"][name]) for name in classified], classified)
    show("Speed", with_means(rates, rates.columns))
    rows, points = [], {}
    for variant, result in results.items():
        ratios, rate = result["error"] / best, geometric_mean(result["rate"][classified])
        rows.append({"options": variant, "mean ratio": geometric_mean(ratios), "worst": ratios.max(), "batch": rate})
        points[f"streamboost, {variant}"] = rate, geometric_mean(ratios[classified])
    show("Options", rows)

    means = errors.div(best, axis=0).loc[classified].dropna(axis=1).apply(geometric_mean)
    points["streamboost, loop"] = geometric_mean(rates["loop"]), points["streamboost, default"][1]
    for peer, column in {"river_arf": "ARF", "vw": "VW"}.items():
        points[peer] = geometric_mean(rates[column]), means.get(peer, np.nan)
    plot(points, means.drop(list(points), errors="ignore"), plot_path)


def streamed_table(path: Path, cache: Cache, rows: int | None) -> dict[str, Any]:
    data = Data.read(path).rows(slice(rows))
    split = len(data.y) * 4 // 5
    error, peer = ours(data, split, seeds=(1,))["error"], cache.scores(peers.lightgbm_once, data, split)["error"]
    return {"table": path.stem, "streamed, one seed": error, "LightGBM on the first 80%": peer, "ratio": error / peer}


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("folder", type=Path, nargs="?", metavar="FOLDER")
    parser.add_argument("--tables", type=Path, help="a folder with airlines, flights and covtype as Parquet files")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/benchmark.png", help="where to draw the plot")
    parser.add_argument("--cache", type=Path, default=ROOT / ".peers_cache/scores.json")
    parser.add_argument("--rows", type=int, help="cut each stream short, which sets peers.csv aside")
    given = parser.parse_args()
    cache, listed = Cache(given.cache), {}
    if given.folder:
        streams = folder_streams(given.folder)
        if not streams:
            parser.error(f"{given.folder} holds no Parquet files")
        if (given.folder / "peers.csv").exists() and not given.rows:
            groups = pd.read_csv(given.folder / "peers.csv", index_col="peer").groupby("stream")
            listed = {name: group["error"] for name, group in groups}
    else:
        streams = river_streams()
    streams = {name: data.rows(slice(given.rows)) for name, data in streams.items()}
    print(f"With {VERSIONS}.\n")
    compare(streams, listed, cache, given.plot)
    if given.tables:
        paths = [given.tables / f"{name}.parquet" for name in ("airlines", "flights", "covtype")]
        show("Error on the last 20% of a table", [streamed_table(path, cache, given.rows) for path in paths])


if __name__ == "__main__":
    main()
