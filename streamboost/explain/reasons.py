"""The fields that moved each prediction most, as columns for a sink."""

from typing import Any

import numpy as np

from streamboost.batch import Column
from streamboost.encoding.matrix import Encoded
from streamboost.engine import RELEASE, Scores
from streamboost.explain.contributions import outputs_of, predicted_codes
from streamboost.explain.trees import Explained, Trees
from streamboost.kernels.layout import BUCKET, Array

NEGLIGIBLE = 1e-12  # of a row's largest contribution: rounding, and no reason


class Reasons:
    """Collects `count` reasons for each prediction, until they are taken."""

    def __init__(self, model: Explained, count: int) -> None:
        self.model, self.count = model, count
        self.names: list[Array] = []
        self.amounts: list[Array] = []

    @classmethod
    def of(cls, model: Explained, encoded: Encoded, count: int) -> "Reasons":
        """For a batch that is only predicted."""
        reasons, trees = cls(model, count), Trees(model)
        for X in (encoded.matrix(*span) for span in encoded.spans() if encoded.size):
            reasons._add(trees, X, model.engine.predict(X))
        return reasons

    def run(self, X: Array, steps: Array) -> Scores:
        """Equal to the engine's `run`. Each prediction is explained by the trees that made it, not by later ones."""
        engine, pieces, done = self.model.engine, list[Scores](), 0
        while done < len(steps):
            trees, proposals, first, start = Trees(self.model), engine.timeline.n_proposals, len(pieces), done
            while done < len(steps) and engine.timeline.n_proposals == proposals:
                # The trees change only when a block ends or the alarm is raised, which is at the end of a bucket.
                size = int(min(engine.clock["block_left"], BUCKET - engine.clock["watched"] % BUCKET))
                pieces.append(engine.run(X, steps[done : (done := done + size)]))
            asked = steps[start:done]["action"] != RELEASE
            scores = np.concatenate([piece.tracked for piece in pieces[first:]])
            self._add(trees, X[steps[start:done]["row"][asked]], scores[asked])
        return Scores(*map(np.concatenate, zip(*pieces, strict=True)))

    def _add(self, trees: Trees, X: Array, scores: Array) -> None:
        outputs, signs = outputs_of(predicted_codes(scores, self.model.classes), scores.shape[1])
        values = np.pad(trees.shapley_values(X, outputs) * signs[:, None], ((0, 0), (0, self.count)))
        places = np.argsort(-np.abs(values), axis=1, kind="stable")[:, : self.count]
        amounts = np.take_along_axis(values, places, axis=1)
        counts = np.abs(amounts) > NEGLIGIBLE * np.abs(amounts[:, :1])
        self.names.append(np.array([*trees.fields, None], object)[np.where(counts, places, -1)])
        self.amounts.append(np.where(counts, amounts, np.nan))

    def take(self) -> dict[str, Column]:
        import pyarrow as pa

        names, amounts = (np.concatenate([np.empty((0, self.count)), *parts]) for parts in (self.names, self.amounts))
        self.names, self.amounts, columns = [], [], dict[str, Any]()
        for place in range(self.count):
            columns[f"reason_{place + 1}"] = pa.array(names[:, place].tolist(), pa.string())
            columns[f"contribution_{place + 1}"] = pa.array(amounts[:, place], from_pandas=True)
        return columns
