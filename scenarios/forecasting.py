"""One model forecasts the daily sales of every department of every store, a week ahead, from raw columns.

python scenarios/forecasting.py [--stores N] [--days N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import streamboost

DEPARTMENTS, WEEK = 10, 7


def sales(n_stores, n_days, seed=0):
    """Each series has its own size, its own week and a level that wanders. Promotions are known in advance."""
    random, shape = np.random.default_rng(seed), (n_days, n_stores * DEPARTMENTS)
    day, series = np.indices(shape)
    promoted = random.random(shape) < 0.1
    level = random.normal(3.5, 0.7, shape[1]) + random.normal(0, 0.015, shape).cumsum(axis=0)
    week = random.normal(0, 0.25, (WEEK, shape[1]))[day % WEEK, series]
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2025-01-06") + pd.to_timedelta(day.ravel(), "D"),
            "store": series.ravel() // DEPARTMENTS,
            "dept": series.ravel() % DEPARTMENTS,
            "promoted": promoted.ravel(),
            "sold": random.poisson(np.exp(level + week + 0.4 * promoted)).ravel(),
        }
    )
    return table.assign(counted=table.day + pd.Timedelta(days=WEEK))


def main(n_stores, n_days):
    table = sales(n_stores, n_days)
    weekly = table.groupby(["store", "dept", table.day.dt.day_of_week]).sold
    forecasts = {
        "the same day last week": weekly.shift(),
        "the mean of that weekday's last four": sum(weekly.shift(weeks) for weeks in range(1, 5)) / 4,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.to_parquet(folder / "sales.parquet")
        for title, entities in [("streamboost, with no history of series", []), ("streamboost", ["store+dept"])]:
            model, output = folder / f"{len(entities)}.sb", folder / f"{len(entities)}.parquet"
            options = {"target": "sold", "task": "regression", "time": "day", "label_time": "counted"}
            streamboost.replay(folder / "sales.parquet", entities=entities, model=model, predictions=output, **options)
            forecasts[title] = pd.read_parquet(output).prediction
        importances = streamboost.load(model).feature_importances
    print(f"{n_stores * DEPARTMENTS:,} series over {n_days} days. RMSE in the second half:\n")
    for title, forecast in forecasts.items():
        print(f"{np.sqrt(((forecast - table.sold)[len(table) // 2 :] ** 2).mean()):8.2f}  {title}")
    print("\nWhat it goes by:")
    for feature, share in list(importances.items())[:5]:
        print(f"{share:8.0%}  {feature}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stores", type=int, default=50)
    parser.add_argument("--days", type=int, default=365)
    arguments = parser.parse_args()
    main(arguments.stores, arguments.days)
