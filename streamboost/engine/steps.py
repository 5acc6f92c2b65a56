"""Making and reading the steps that an engine takes."""

import numpy as np

from streamboost.kernels.layout import LEARN, RELEASE, REPORT, STEP


def make_steps(actions: np.ndarray | int, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One step for each row."""
    steps = np.zeros(len(labels), STEP)
    steps["action"], steps["row"], steps["label"], steps["weight"] = actions, np.arange(len(labels)), labels, weights
    return steps


def learns(steps: np.ndarray) -> np.ndarray:
    return (steps["action"] == LEARN) | ((steps["action"] == RELEASE) & (steps["weight"] != REPORT))


def without_reports(steps: np.ndarray) -> np.ndarray:
    is_report = (steps["action"] == RELEASE) & (steps["weight"] == REPORT)
    return steps[~is_report] if is_report.any() else steps


def predicting_steps(n_rows: int, ahead: int | None = None) -> np.ndarray:
    """With `ahead`, the rows follow one another after so many records."""
    steps = np.zeros(n_rows, STEP)  # PREDICT is 0
    steps["row"] = np.arange(n_rows)
    if ahead is not None:
        steps["slot"] = np.arange(ahead, ahead + n_rows)
    return steps
