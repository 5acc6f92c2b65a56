"""Times `scan` in one process, and on a local Dask cluster of one worker and of two.

python scenarios/scan_workers.py [ROWS] [MEMORY_MB]

Workers share out the reading. The one engine does the rest, so the time to the end of the input is shown too.
"""

import gzip
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from common import blocks
from distributed import Client, LocalCluster

from streamboost.commands.scan import Scan, run_scan

N_FILES = 32


def write_files(folder: Path, rows: int) -> list[Path]:
    paths = [folder / f"part-{number:02}.csv.gz" for number in range(N_FILES)]
    for number, path in enumerate(paths):
        with gzip.open(path, "wb", compresslevel=1) as file:
            pyarrow.csv.write_csv(pa.concat_tables(blocks(rows // N_FILES, seed=number, drifts=False)), file)
    return paths


def time_scan(name: str, paths: list[Path], memory_mb: int, client: Any = None) -> float:
    read_by = [0.0]

    def watch(scan: Scan) -> None:
        if not scan.trees:
            read_by[0] = scan.figures()["seconds"]

    run_scan(paths[:2], target="y", memory_mb=8, client=client)  # imports and compiles
    finished = run_scan(paths, target="y", memory_mb=memory_mb, client=client, watch=watch)
    summary, fresh = finished.summary, pa.concat_tables(blocks(200_000, seed=N_FILES, drifts=False))
    positive = finished.model.predict_proba_many(fresh.drop_columns("y"))[1].to_numpy()
    loss = -np.log(np.where(fresh["y"].to_numpy() == 1, positive, 1 - positive)).mean()
    times = f"{summary['seconds']:6.1f} s, input ended at {read_by[0]:6.1f} s"
    print(f"{name:<12} {times}; {summary['learned']:,} records reached the engine; test log loss {loss:.4f}")
    return summary["seconds"]


def main(folder: Path, rows: int = 10_000_000, memory_mb: int = 32) -> None:
    paths, seconds = write_files(folder, rows), []
    time_scan("no workers", paths, memory_mb)
    for workers in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
        with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            seconds.append(time_scan(f"workers: {workers}", paths, memory_mb, client))
    print(f"two workers are {seconds[0] / seconds[1]:.2f} times as fast as one")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), *map(int, sys.argv[1:]))
