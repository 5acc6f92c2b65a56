import numpy as np
import pandas as pd
import pytest

START = 1_700_000_000


@pytest.fixture
def payments():
    """Fraud is an amount far above its card's usual, which no raw column shows. Some cards and notes are missing."""

    def make(size, cards=300, seed=0):
        random = np.random.default_rng(seed)
        card, fraud = random.integers(cards, size=size), random.random(size) < 0.1
        usual = np.random.default_rng(1).lognormal(3, 1.5, cards)[card]
        words = random.choice(["rent", "gift", "für dich", "ありがとう"], (size, 3))
        X = pd.DataFrame(
            {
                "at": START + np.cumsum(random.integers(0, 120, size)),
                "card": [f"c{each}" for each in card],
                "shop": random.integers(20, size=size),
                "amount": (usual * random.lognormal(0, 0.2, size) * np.where(fraud, 4, 1)).round(2),
                "note": [" ".join(each) for each in words],
            }
        )
        X.loc[5::17, "card"] = X.loc[7::13, "note"] = None
        return X, fraud.astype(int)

    return make


@pytest.fixture
def named():
    return {"time": "at", "entities": ["card", "card+shop", "shop"], "text": ["note"]}


@pytest.fixture
def made():
    """The columns that a learner made for the records that it has learned, by name."""

    def columns(model):
        model = model.model
        return pd.DataFrame(model.engine.held_values().T, columns=[each.field for each in model.features.columns])

    return columns
