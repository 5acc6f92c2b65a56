"""Batches on long streams of numbers, beside Vowpal Wabbit's own driver, in CPU time on one thread."""

import time

import peers
import pyarrow as pa
from common import blocks, geometric_mean, linear, parser_of, show
from peers import Data

from streamboost import StreamBoostClassifier

VW_ROWS = 200_000  # its rate does not depend on the length
ROUNDS = 3


def rate(data: Data) -> float:
    began = time.process_time()
    StreamBoostClassifier(threads=1).predict_then_learn(data.X, data.y)
    return len(data.y) / (time.process_time() - began)


def figures(name: str, table: pa.Table) -> dict[str, object]:
    """The two take turns, and the best round of each counts."""
    data = Data(table.drop_columns("y").to_pandas().astype(float).round(3), table["y"].to_numpy(), 2)
    rounds = [(rate(data), peers.native_vw_rate(data.rows(slice(VW_ROWS)))) for _ in range(ROUNDS)]
    ours, theirs = map(max, zip(*rounds, strict=True))
    return {"stream": name, "batch": ours, "VW": theirs, "batch ÷ VW": ours / theirs}


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    size = parser.parse_args().rows
    rows = [figures(f"{fields} fields, a steady linear rule", linear(size, fields)) for fields in (5, 10, 20, 50)]
    drifting = pa.concat_tables(blocks(size)).drop_columns(["shop", "channel"])
    rows.append(figures("18 fields, a turning rule with an interaction", drifting))
    mean = {"stream": "**mean**", "batch ÷ VW": geometric_mean([row["batch ÷ VW"] for row in rows])}
    show(f"Records for each CPU second, on {size:,}", [*rows, mean])
