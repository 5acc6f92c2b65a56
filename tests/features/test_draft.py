import numpy as np

import streamboost
from scenarios.payments import card_payments
from streamboost.features import draft
from streamboost.kernels.features.steps import NOTE


def test_a_draft_gives_the_features_that_the_model_will_and_changes_nothing(monkeypatch):
    monkeypatch.setattr(draft, "FIRST_ENTRIES", 16)  # so that it must grow
    X = [{k: v for k, v in x.items() if k != "id"} | {"note": f"At {x['terminal']}"} for x in card_payments(3000)]
    y, later = [each.pop("fraud") for each in X], [x | {"card": "new"} if n % 7 else x for n, x in enumerate(X[2500:])]
    learner = streamboost.StreamBoostClassifier(time="paid_at", entities=["card", "terminal"], text=["note"])
    learner.learn_many(X[:2500], y[:2500])
    features, records = learner.model.features, learner.model.read(later, len(later))
    before, raw, drafted = features.to_arrays(), records.encode(0, len(later)), draft.Draft(features)
    parts = (slice(start, start + 50) for start in range(0, len(later), 50))
    matrix = np.concatenate([drafted.follow(raw[part], drafted.strings_of(later[part], raw[part])) for part in parts])
    np.testing.assert_equal(features.to_arrays(), before)
    np.testing.assert_array_equal(matrix, features.encode(records, 0, len(later), NOTE))
