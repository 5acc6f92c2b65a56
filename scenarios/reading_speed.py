"""Rows a second that FileSource reads, beside pyarrow's own streaming CSV reader, on one thread.

python scenarios/reading_speed.py [ROWS]
"""

import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from streamboost.sources.files import FileSource

BLOCK_ROWS = 10_000


def write_files(folder: Path, n_blocks: int) -> None:
    random = np.random.default_rng(0)
    numbers = {f"x{n}": random.normal(size=BLOCK_ROWS).round(4) for n in range(17)}
    block = pa.table(numbers | {f"c{n}": random.choice(list("abcde"), BLOCK_ROWS) for n in range(3)})
    table = pa.concat_tables([block] * n_blocks)
    pyarrow.csv.write_csv(table, folder / "plain.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    pyarrow.csv.write_csv(table, folder / "quoted.csv")
    pq.write_table(table, folder / "table.parquet")
    lines = msgspec.json.Encoder().encode_lines(block.to_pylist())
    with (folder / "records.jsonl").open("wb") as file:
        file.writelines([lines] * n_blocks)


def pyarrow_sizes(path: Path) -> Iterable[int]:
    options = pyarrow.csv.ReadOptions(use_threads=False)
    as_text = pyarrow.csv.ConvertOptions(default_column_type=pa.string())
    yield from map(len, pyarrow.csv.open_csv(path, options, convert_options=as_text))


def report(name: str, sizes: Iterable[int]) -> None:
    start = time.perf_counter()
    print(f"{name:24}{sum(sizes) / (time.perf_counter() - start):14,.0f} rows/s")


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, max(1, rows // BLOCK_ROWS))
        for path in sorted(folder.iterdir()):
            report(path.name, (batch.size for batch in FileSource(path).read({})))
        report("plain.csv, pyarrow alone", pyarrow_sizes(folder / "plain.csv"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
