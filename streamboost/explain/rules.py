"""One tree as nested rules."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from streamboost.encoding import dates
from streamboost.encoding.kinds import KINDS
from streamboost.encoding.labels import sorted_codes
from streamboost.errors import InputError
from streamboost.explain.contributions import class_code
from streamboost.explain.population import category_name
from streamboost.explain.trees import Explained, Trees
from streamboost.explain.wording import printable
from streamboost.kernels.layout import CATEGORY_SET, MAX_LEAVES, MISSING_BIN, MISSING_LEFT, OTHER_BIN


class Rules:
    def __init__(self, model: Explained, tree: int) -> None:
        self.model, self.trees, self.tree = model, Trees(model), tree
        if not -model.engine.n_trees <= tree < model.engine.n_trees:
            raise InputError(f"there is no tree {tree}: the model has {model.engine.n_trees}")

    def text(self) -> str:
        root = 0 if self.trees.forest.n_leaves[self.tree] > 1 else MAX_LEAVES
        return "\n".join(map(printable, self._lines(root, "")))

    def _lines(self, node: int, indent: str) -> Iterator[str]:
        if node >= MAX_LEAVES:
            yield indent + self._leaf(node - MAX_LEAVES)
            return
        split = self.trees.forest.splits[self.tree, node]
        condition, holds_on_right = self._categories(node) if split["kind"] == CATEGORY_SET else self._threshold(node)
        then, otherwise = ("right", "left") if holds_on_right else ("left", "right")
        yield f"{indent}if {condition}:"
        yield from self._lines(int(split[then]), indent + "    ")
        yield f"{indent}else:"
        yield from self._lines(int(split[otherwise]), indent + "    ")

    def _leaf(self, leaf: int) -> str:
        classes, values = self.model.classes, self.trees.game.values[self.tree, leaf]
        if not classes:
            amounts = f"{values[0]:+.4g}"
        elif len(values) == 1:
            code = class_code(classes, None) or 0
            amounts = f"{values[0] * (2 * code - 1):+.4g} for {classes[code]!r}"
        else:
            amounts = ", ".join(f"{values[code]:+.4g} for {classes[code]!r}" for code in sorted_codes(classes))
        cover = self.trees.game.cover[self.tree]
        return f"{amounts}  ({cover[leaf] / cover.sum():.1%} of records)"

    def _threshold(self, node: int) -> tuple[str, bool]:
        split = self.trees.forest.splits[self.tree, node]
        (field, aspect), last_left = self.trees.columns[split["column"]], int(split["cut"]) + int(split["kind"])
        name = f"{aspect} of {field}" if aspect in dates.PARTS else field
        if last_left == MISSING_BIN:
            return f"{name} is missing", False
        edge = float(self.trees.bin_edges.edges[split["column"], last_left - 1])
        if edge == np.inf and split["kind"] != MISSING_LEFT:
            return f"{name} is missing", True
        return f"{name} <= {spelled(edge, aspect)}{' or is missing' * int(split['kind'] == MISSING_LEFT)}", False

    def _categories(self, node: int) -> tuple[str, bool]:
        """Names the side that other categories do not take."""
        column = int(self.trees.forest.splits[self.tree, node]["column"])
        right = np.unpackbits(self.trees.forest.sets[self.tree, node], bitorder="little")
        named, hashes = right != right[OTHER_BIN], self.trees.bin_edges.edges[column, : -OTHER_BIN - 1]
        names = self.model.encoder.category_names(column) if column in self.model.encoder.names else {}
        members = sorted(category_name(names, each) for each in hashes[named[OTHER_BIN + 1 :] & (hashes < np.inf)])
        tests = [f"in {members}"] * bool(members or not named[MISSING_BIN]) + ["is missing"] * int(named[MISSING_BIN])
        return f"{self.trees.columns[column].field} {' or '.join(tests)}", not right[OTHER_BIN]


def spelled(value: float, aspect: str) -> str:
    """A time as a date. Whole numbers keep all of their digits."""
    unit = KINDS[aspect].per_second if aspect in KINDS else 0
    if unit and dates.EARLIEST <= value / unit <= dates.LATEST:
        return f"{dates.EPOCH + timedelta(seconds=value / unit):%Y-%m-%d %H:%M:%S}"
    return f"{value:.1f}" if 1e5 <= abs(value) < 1e17 else f"{value:.6g}"
