"""The paper's application: what will a person's health care cost next year?

    python scenarios/health_cost.py [TABLES]

With the folder of health_cost.parquet it uses the RAND Health Insurance Experiment. Otherwise it makes people up.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from streamboost import scan


def made_up(size=20_000):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"xage": rng.uniform(0, 65, size), "disea": rng.gamma(3, 4, size)})
    people["coins"] = rng.choice([0, 25, 50, 95], size)  # the percentage of each bill that the person pays
    sees_a_doctor = rng.random(size) < 0.9 - people.coins / 400
    return people.assign(meddol=sees_a_doctor * rng.lognormal(3 + people.xage / 50 + people.disea / 25, 1.3))


def main():
    people = pd.read_parquet(Path(sys.argv[1]) / "health_cost.parquet") if len(sys.argv) > 1 else made_up()
    past, coming = people[: len(people) * 4 // 5], people[len(people) * 4 // 5 :]
    costs = coming.meddol
    dearest = costs.nlargest(len(costs) // 100).sum() / costs.sum()
    print(f"{(costs == 0).mean():.0%} of people cost nothing, and the dearest 1% run up {dearest:.0%} of the bill.\n")

    with tempfile.TemporaryDirectory() as folder:
        past.to_parquet(path := Path(folder) / "past.parquet")
        mean = scan(path, target="meddol", loss="tweedie", interval=0.9).frozen()
        high = scan(path, target="meddol", loss="quantile:0.9").frozen()
        glm = scan(path, target="meddol", loss="tweedie", increment="linear")

    made = mean.predict_interval_many(coming)
    print(f"The budget for {len(coming):,} new people is ${made.prediction.sum():,.0f}. They cost ${costs.sum():,.0f}.")
    fifths = pd.DataFrame({"predicted": made.prediction, "actual": costs})
    fifths = fifths.groupby(pd.qcut(made.prediction.rank(method="first"), 5, labels=range(1, 6)), observed=True).mean()
    print(fifths.rename_axis("fifth").round().to_string(), "\n")
    print(f"{costs.between(made.lower, made.upper).mean():.1%} of costs fall within their 90% intervals.")
    print(f"{(costs <= high.predict_many(coming)).mean():.1%} stay below the person's own 90% quantile.")
    print("The fields that matter most:", ", ".join(list(mean.feature_importances)[:3]))
    print(f"In a linear model, each point of chronic disease adds {np.expm1(glm.coefficients()['disea']):.1%}.")


if __name__ == "__main__":
    main()
