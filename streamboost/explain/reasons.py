"""The fields that moved each prediction most, as columns for a sink."""

import numpy as np

from streamboost.encoding.fields import Column
from streamboost.encoding.matrix import Encoded
from streamboost.engine.engine import BoostedEngine
from streamboost.engine.protocols import Scores
from streamboost.explain.contributions import outputs_of, predicted_codes
from streamboost.explain.trees import Explained, Trees, boosted
from streamboost.kernels.layout import RELEASE, Array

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
        engine = boosted(self.model)
        assert isinstance(engine, BoostedEngine), "a frozen predictor takes no steps"
        scores = np.empty((len(steps), 2, engine.n_outputs))
        for stretch in engine.run_in_stretches(X, steps, scores):
            asked = steps[stretch]["action"] != RELEASE
            self._add(Trees(self.model), X[steps[stretch]["row"][asked]], scores[stretch, 0][asked])
        return Scores(scores[:, 0], scores[:, 1])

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
        self.names, self.amounts, columns = [], [], dict[str, Column]()
        for place in range(self.count):
            columns[f"reason_{place + 1}"] = pa.array(names[:, place].tolist(), pa.string())
            columns[f"contribution_{place + 1}"] = pa.array(amounts[:, place], from_pandas=True)
        return columns
