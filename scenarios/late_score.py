"""Backtests streams whose labels come late, and divides each loss by that of the best peer.

    python scenarios/late_score.py FOLDER [--unnamed] [--seed N]

FOLDER has NAME.parquet with `time`, `label_time` and `target`; streams.json with each one's task, entities and text;
and peers.csv with a `stream`, `peer` and `loss` on each row. A loss is over the last 70% of the records.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import geometric_mean, parser_of, show, timed

import streamboost


def backtest(path: Path, task: str, **options: object) -> tuple[float, float]:
    """The log loss or RMSE, and the records a second."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "predictions.parquet")
        roles = {"target": "target", "time": "time", "label_time": "label_time"}
        _, seconds = timed(streamboost.replay, path, task=task, predictions=output, **roles, **options)
        made = pd.read_parquet(output)
    labels, scored = pd.read_parquet(path)["target"].to_numpy(), slice(int(0.3 * len(made)), None)
    if task == "regression":
        return np.sqrt(np.mean((made["prediction"].to_numpy() - labels)[scored] ** 2)), len(made) / seconds
    classes, codes = np.unique(labels, return_inverse=True)
    chances = made[[f"proba_{each}" for each in classes]].to_numpy()[np.arange(len(made)), codes][scored]
    return -np.log(chances.clip(1e-6)).mean(), len(made) / seconds


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--unnamed", action="store_true", help="let the model find the entities and text")
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    best = pd.read_csv(arguments.folder / "peers.csv").groupby("stream")["loss"].min()
    for name, stream in json.loads((arguments.folder / "streams.json").read_text()).items():
        named = {} if arguments.unnamed else {each: stream[each] or None for each in ("entities", "text")}
        loss, rate = backtest(arguments.folder / f"{name}.parquet", stream["task"], seed=arguments.seed, **named)
        rows.append({"stream": name, "loss": loss, "over the best peer's": loss / best[name], "records/s": rate})
    score = geometric_mean([row["over the best peer's"] for row in rows])
    show("Late labels", [*rows, {"stream": "geometric mean", "over the best peer's": score}])
