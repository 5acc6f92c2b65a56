"""The rate of `replay` from a file beside `predict_then_learn` on the same rows in memory.

python scenarios/replay_speed.py [ROWS]
"""

import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from drifting import blocks

from streamboost import StreamBoostClassifier, replay


def in_memory(table: pa.Table) -> float:
    began = time.perf_counter()
    StreamBoostClassifier().predict_then_learn(table.drop_columns("y"), table["y"])
    return len(table) / (time.perf_counter() - began)


def main(rows: int, folder: Path) -> None:
    table = pa.concat_tables(blocks(rows)).combine_chunks()
    pyarrow.csv.write_csv(table, folder / "rows.csv")
    pq.write_table(table, folder / "rows.parquet")
    in_memory(table.slice(0, 5000))  # compiles
    reference = in_memory(table)
    print(f"{'predict_then_learn':<20} {reference:>10,.0f} records/s")
    for name in ("rows.csv", "rows.parquet"):
        summary = replay(folder / name, target="y")
        rate = summary["records"] / summary["seconds"]
        print(f"{'replay ' + name:<20} {rate:>10,.0f} records/s {rate / reference:>5.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(int(sys.argv[1]) if sys.argv[1:] else 2_000_000, Path(name))
