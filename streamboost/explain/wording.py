"""How figures and users' text are put, alike on a terminal and in a page."""

from typing import Any

SECONDARY = ("log_loss", "roc_auc", "average_precision", "share_below", "coverage", "interval_width", "rmse", "mae")
BASELINES = {
    "{}_without_tracker": "without the fast tracker (nearer to a frozen model)",
    "majority_{}": "always the majority class",
    "mean_{}": "always the mean",
    "last_label_{}": "repeating the last label",
}


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a field's name or value cannot drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def headline(metrics: dict[str, Any]) -> str | None:
    """The metric that the baselines have too. A density has none."""
    if "log_density" in metrics:
        return "log_density"
    prefixes = ("majority_", "mean_")
    return next((name for name in metrics if any(prefix + name in metrics for prefix in prefixes)), None)


def compared_keys(name: str, metrics: dict[str, Any]) -> dict[str, str]:
    """From the words for the model and each baseline to its key, for the headline metric `name`."""
    keys = {"streamboost": name} | {words: key.format(name) for key, words in BASELINES.items()}
    return {words: key for words, key in keys.items() if metrics.get(key) is not None}


def format_metric(name: str, value: float) -> str:
    return f"{value:.2%}" if name == "accuracy" else f"{value:.4g}"
