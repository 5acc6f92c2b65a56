"""Keeping the parameters of an adaptive loss in step with the data, and in the model file."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from streamboost.engine.arrays import Arrays, restore
from streamboost.engine.booster import Booster
from streamboost.kernels.layout import Array
from streamboost.losses import Loss
from streamboost.losses.base import Adaptive

JUMP = 4.0


def refit_loss(booster: Booster, which: Array | slice) -> bool:
    """Refit the loss to some rows of the history, while no tree grows. Returns whether its noise has jumped."""
    loss, rows = cast(Adaptive, booster.loss), booster.history.rows
    if not hasattr(loss, "refitted") or not len(weights := rows.weights[which]):
        return False
    means = loss.predictions(booster.ensemble.forest.intercept + rows.sums[which])
    booster.loss = new = loss.refitted(rows.labels[which], means, weights / weights.mean())
    return not loss.noise / JUMP <= new.noise <= loss.noise * JUMP


def balance(booster: Booster, which: slice) -> None:
    """Trees on a log scale fall short of the mean of a heavy tail. Make the predicted total of some rows right."""
    loss, rows, intercept = booster.loss, booster.history.rows, booster.ensemble.forest.intercept
    if loss.traits.balanced and (total := (rows.weights[which] * rows.labels[which]).sum()):
        intercept += np.log(total / (rows.weights[which] * loss.predictions(intercept + rows.sums[which])).sum())


def loss_arrays(loss: Any) -> Arrays:
    parameters = loss._asdict() if hasattr(loss, "refitted") else {}
    return {f"loss.{name}": np.array([value], float) for name, value in parameters.items()}


def restore_loss(blank: Any, saved: Mapping[str, Array]) -> Loss:
    if not (arrays := loss_arrays(blank)):
        return blank
    restore(arrays, saved)
    return blank._make(array.item() if array.ndim == 1 else tuple(array[0].tolist()) for array in arrays.values())
