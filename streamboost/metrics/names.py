"""Which of a summary's keys are baselines, and which metrics lead. Importing this is cheap."""

from streamboost.aliases import Summary

RARE = 0.1  # a share of positives below which accuracy says little
CLEAR_NATS = 3.0  # of log loss in all, which makes the labels twenty times likelier
MIN_LABELS = 30  # before a run or a segment is judged
HIGHER_IS_BETTER = ("accuracy", "average_precision", "roc_auc", "concordance", "log_density")
OF_A_QUANTILE = ("mae", "pinball_loss")  # losses whose best constant is a quantile
# A baseline's key is one of these, and then a metric.
BASELINES = (
    *("constant", "majority", "mean", "last_label", "entity_last", "entity_mean"),
    *("second_entity_last", "second_entity_mean", "last_day", "last_week", "last_year"),
)


def loss_name(scores: Summary) -> str | None:
    """The metric by which a model is judged."""
    known = (name for name in scores if name in ("log_loss", "log_density") or f"mean_{name}" in scores)
    return next(known, None)


def is_rare(scores: Summary) -> bool:
    return (rate := scores.get("positive_rate")) is not None and min(rate, 1 - rate) < RARE


def leading(scores: Summary) -> list[str]:
    """The metrics to show first."""
    if (name := loss_name(scores)) != "log_loss":
        return [name] if name else []
    if not is_rare(scores):
        return ["accuracy", name]
    # Where it is the negatives that are rare, any model has an average precision near 1.
    return ["average_precision" if scores["positive_rate"] < RARE else "roc_auc", name]


def baselines_of(scores: Summary, name: str) -> dict[str, float]:
    """Each baseline's value of one metric, best first."""
    found = {each: value for each in BASELINES if (value := scores.get(f"{each}_{name}")) is not None}
    return dict(sorted(found.items(), key=lambda item: item[1], reverse=name in HIGHER_IS_BETTER))


def is_better(name: str, one: float, other: float) -> bool:
    return one > other if name in HIGHER_IS_BETTER else one < other


def beaten_by(scores: Summary) -> list[str]:
    """The keys of the baselines that did better than the model in a leading metric: in the loss first, best first."""
    return [
        f"{baseline}_{name}"
        for name in leading(scores)[::-1]
        for baseline, value in baselines_of(scores, name).items()
        if scores.get(name) is not None and is_better(name, value, scores[name])
    ]
