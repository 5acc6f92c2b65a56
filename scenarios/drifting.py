"""An endless made-up stream for the benchmarks of replay and scan."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

BLOCK_ROWS = 10_000
N_NUMBERS = 18
ROWS_PER_TURN = 5_000_000
ROWS_PER_NEW_SHOP, SHOPS_OPEN = 2_000, 50


def blocks(rows: int, seed: int = 0, drifts: bool = True) -> Iterator[pa.Table]:
    """20 fields and a label `y`. As the rule turns and shops open and close, the task stays equally hard."""
    random = np.random.default_rng(seed)
    for start in range(0, rows, BLOCK_ROWS):
        age = (start + np.arange(BLOCK_ROWS)) * drifts
        X = random.normal(size=(N_NUMBERS, BLOCK_ROWS)).round(3)
        shops = age // ROWS_PER_NEW_SHOP + random.integers(SHOPS_OPEN, size=BLOCK_ROWS)
        angle = 2 * np.pi * age / ROWS_PER_TURN
        score = 2 * (np.cos(angle) * X[0] + np.sin(angle) * X[1]) + X[2] * X[3] + np.sin(shops)
        columns = {f"x{n}": column for n, column in enumerate(X)}
        columns["shop"] = np.char.add("shop-", shops.astype(str))
        columns["channel"] = random.choice(["web", "app", "till"], BLOCK_ROWS)
        yield pa.table(columns | {"y": (score + random.logistic(size=BLOCK_ROWS) > 0).astype(int)})
