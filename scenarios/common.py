"""What the benchmarks share: made-up data, clocks, subprocesses and tables."""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa

STREAMBOOST = [sys.executable, "-m", "streamboost"]
RSS_UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10
BLOCK_ROWS = 10_000
N_NUMBERS = 18
ROWS_PER_TURN = 5_000_000
ROWS_PER_NEW_SHOP, SHOPS_OPEN = 2_000, 50

# A process inherits its parent's peak memory, so a small go-between starts the one that is measured.
GO_BETWEEN = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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


def linear(rows: int, fields: int = 20, classes: int = 2, text: int = 0, seed: int = 0) -> pa.Table:
    """A simple, noisy rule for `y`, the same for every seed. The first `text` fields are categories."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((fields, rows), np.float32).round(3)
    rule = np.random.default_rng(0).normal(size=(classes, min(fields, 5)))
    y = (rule @ X[:5] + random.gumbel(size=(classes, rows))).argmax(axis=0)
    columns = [*np.char.add("level ", (X[:text] * 5).astype(int).astype(str)), *X[text:]]
    return pa.table({f"x{n}": column for n, column in enumerate(columns)} | {"y": y})


def timed(work: Callable[..., Any], /, *arguments: Any, **options: Any) -> tuple[Any, float]:
    """The result, and the seconds that it took."""
    began = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - began


def seconds(work: Callable[..., Any], /, *arguments: Any, **options: Any) -> float:
    """The best of up to three tries, since a short call may be disturbed or have a cache to fill."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 0.3:
        times.append(timed(work, *arguments, **options)[1])
    return min(times)


def one_by_one(model: Any, records: Iterable[dict[str, Any]], labels: Iterable[Any]) -> list[Any]:
    """River's test-then-train loop."""
    predictions = []
    for record, label in zip(records, labels, strict=True):
        predictions.append(model.predict_one(record))
        model.learn_one(record, label)
    return predictions


def command(*arguments: Any, **options: Any) -> None:
    subprocess.run([*STREAMBOOST, *map(str, arguments)], check=True, capture_output=True, **options)


def own_peak_memory() -> float:
    """The resident MiB of this process at its peak."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_PER_MIB


def peak_memory(*arguments: Any, feed: Callable[[Any], None] | None = None) -> float:
    """The resident MiB of a command at its peak. `feed` writes to its standard input."""
    line = [sys.executable, "-c", GO_BETWEEN, *STREAMBOOST, *map(str, arguments)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if feed:
            feed(process.stdin)
        peak, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{arguments[0]} failed")
    return int(peak) / RSS_UNITS_PER_MIB


def after(owner: Any, name: str, change: Any) -> Any:
    """Patch a function, so that `change` gets its result and then its arguments."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *given, **named: change(original(*given, **named), *given))


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.nanmean(np.log(np.asarray(values, float)))))


def show(title: str, rows: Iterable[dict[str, Any]]) -> None:
    """Print a Markdown table."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return value
        return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell(row.get(name, "")) for name in names] for row in rows)]
    print(f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


def parser_of(about: str | None, parts: Iterable[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    if parts := list(parts):
        parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    return parser
