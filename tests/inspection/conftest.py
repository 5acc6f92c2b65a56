import numpy as np
import pandas as pd
import pytest

import streamboost


@pytest.fixture(scope="session")
def table():
    """The label follows `<script>`, and from half way on a field whose name and categories are as awkward."""
    rng, size = np.random.default_rng(0), 8000
    kinds = ["</svg><img src=x onerror=alert(1)>", "$\\bad{$", "東京\x1b[2J", "plain"]
    table = pd.DataFrame({"<script>": rng.normal(size=size), "kind\x1b[31m" + "_" * 60: rng.choice(kinds, size)})
    table["at"] = 1_700_000_000 + 600 * np.arange(size)
    amount = np.where(table.index < size // 2, table["<script>"], 2.0 * table.iloc[:, 1].isin(kinds[:2]) - 1)
    return table.assign(y=amount + rng.normal(0, 0.3, size))


@pytest.fixture(scope="session")
def checkpoint(table, tmp_path_factory):
    """The path of a model of two classes, and the summary of its run."""
    folder = tmp_path_factory.mktemp("run")
    table.assign(y=np.where(table.y > 0.3, "<b>up", "down")).to_csv(folder / "in.csv", index=False)
    return folder / "model", streamboost.replay(folder / "in.csv", target="y", model=folder / "model")
