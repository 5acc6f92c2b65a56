"""Tests whether one model's predictions are better than another's, on the records that all have predicted."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamboost.aliases import Summary
from streamboost.commands.compare_inputs import OURS, GroundTruth, ModelOutput, read_predictions, read_truth
from streamboost.encoding.classes import Label, positive_codes
from streamboost.encoding.values import quoted
from streamboost.errors import InputError, OptionError
from streamboost.kernels.scoring import MIN_PROBABILITY
from streamboost.losses import choose_loss
from streamboost.losses.tweedie import NOTHING
from streamboost.metrics.names import CLEAR_NATS, MIN_LABELS
from streamboost.metrics.paired import cuts, forecast_losses, mean_with_interval
from streamboost.metrics.prequential import MAX_SEGMENTS, NO_SEGMENT, OTHER_SEGMENTS
from streamboost.metrics.ranking import exact_histogram, ranking_metrics
from streamboost.metrics.times import Start
from streamboost.options import Options
from streamboost.runtime.settings import CompareOptions, divide, is_path
from streamboost.sources.file_options import FileOptions
from streamboost.storage.disk import PathLike

log = logging.getLogger("streamboost")

PERIODS, MIN_PERIOD = 10, 200


@dataclass
class Losses:
    """Each model's loss on each record, which is NaN where it made no prediction."""

    name: str  # of the loss, whose mean becomes the `metric` by `finish`
    metric: str
    values: list[np.ndarray]
    others: Callable[[int, np.ndarray, np.ndarray], dict[str, float | None]]  # metrics of a model, rows and weights
    finish: Callable[[float], float] = float
    # A rare outcome that happens not to be among the records leaves no variance. This much of a sum is always in doubt.
    doubt: float = 0.0


def compare(labels: PathLike, predictions: Sequence[PathLike], **options: object) -> Summary:
    """What `streamboost compare --json` prints. Each file of `predictions` is compared with the first of them.

    A difference is that model's mean loss minus the first one's, so below 0 is better. `options` are the flags.
    """
    settings, file_options = divide(options, CompareOptions, FileOptions)
    if is_path(predictions) or not all(map(is_path, [labels, *predictions])):
        raise OptionError("compare takes the path of the labels, and a list of paths of predictions")
    if len(names := [os.fspath(each) for each in predictions]) < 2 or len(set(names)) < len(names):
        raise OptionError("name two or more different files of predictions, after the file of labels")
    if (start := Start.parse(settings.score_from)).time is not None and not settings.time:
        raise OptionError("--score-from is a time, so it needs --time. Or give it a count of records")
    truth = read_truth(os.fspath(labels), settings, file_options)
    models = [read_predictions(name, truth, settings, file_options) for name in names]
    with np.errstate(all="ignore"):
        losses = (
            _class_losses(truth, models)
            if _classifies(truth, models, settings)
            else _number_losses(truth, models, settings.loss)
        )
    numbers = np.arange(len(truth.weights))
    times = numbers if truth.times is None else truth.times
    is_labelled = (truth.labels.codes >= 0) & (truth.weights > 0)
    left_out = {
        "before_start": numbers < start.record if start.time is None else times < start.time,
        "unlabelled": ~is_labelled,
        "repeated": np.zeros(len(numbers), bool) if truth.keys is None else _repeats(truth.keys * is_labelled),
        "unpredicted": np.isnan(losses.values).any(axis=0),
    }
    counts, is_kept = {}, np.ones(len(numbers), bool)
    for reason, is_out in left_out.items():
        counts[reason], is_kept = int((is_out & is_kept).sum()), is_kept & ~is_out
    if not is_kept.any():
        raise InputError("no record has both a label and a prediction from every model")
    rows = numbers[is_kept][times[is_kept].argsort(kind="stable")]
    weights, scores = truth.weights[rows], {}
    for at, (name, values) in enumerate(zip(names, losses.values, strict=True)):
        if not np.isfinite(mean := float(np.average(values[rows], weights=weights))):
            raise InputError(f"{name} has predictions whose {losses.name} is not finite")
        scores[name] = {losses.metric: losses.finish(mean), **losses.others(at, rows, weights)}
    differences = {
        name: _Pair(truth, losses, at, names).describe(rows, settings.segment) for at, name in enumerate(names) if at
    }
    return {
        "compared": len(rows),
        **counts,
        "loss": losses.name,
        "metric": losses.metric,
        "columns": {each.name: each.columns for each in models},
        "models": scores,
        "differences": differences,
    }


def _repeats(keys: np.ndarray) -> np.ndarray:
    """The first label of an id counts, as in the join."""
    is_repeat = keys != 0
    is_repeat[np.unique(keys, return_index=True)[1]] = False
    if 3 * is_repeat.sum() > 2 * np.count_nonzero(keys):
        raise InputError("most labels repeat an --id. Name all the fields that tell records apart, as in store+date")
    return is_repeat


@dataclass
class _Pair:
    """One model and the first."""

    truth: GroundTruth
    losses: Losses
    at: int
    names: list[str]

    def describe(self, rows: np.ndarray, segment: str | None) -> dict[str, object]:
        times, over_time = self.truth.times, []
        n_periods = min(PERIODS, len(rows) // MIN_PERIOD or 1)
        for first, stop in pairwise(cuts(rows if times is None else times[rows], n_periods)):
            some = rows[first:stop]
            when = {"records": [int(some.min()), int(some.max()) + 1]}
            over_time.append(
                when | ({} if times is None else {"times": times[some[[0, -1]]].tolist()}) | self._measure(some)
            )
        found = self._measure(rows) | {"over_time": over_time}
        return found | ({"segments": {segment: self._segments(rows)}} if segment else {})

    def _segments(self, rows: np.ndarray) -> dict[str, Summary]:
        """The commonest values, from where the model loses most to where it gains most."""
        assert self.truth.segments
        names = [str(each) or NO_SEGMENT for each in self.truth.segments.numbers]
        codes = self.truth.segments.codes[rows]
        codes[np.isin(codes, (-np.bincount(codes)).argsort(kind="stable")[MAX_SEGMENTS:])] = len(names)
        order, names = codes.argsort(kind="stable"), [*names, OTHER_SEGMENTS]
        used, starts = np.unique(codes[order], return_index=True)
        found = {
            names[code]: self._measure(some) for code, some in zip(used, np.split(rows[order], starts[1:]), strict=True)
        }
        return dict(sorted(found.items(), key=lambda item: -item[1]["difference"]))

    def _measure(self, rows: np.ndarray) -> Summary:
        losses, weights, times = self.losses, self.truth.weights[rows], self.truth.times
        first, own = losses.values[0][rows], losses.values[self.at][rows]
        difference, interval = mean_with_interval(own - first, weights, rows if times is None else times[rows])
        means = {self.names[at]: float(np.average(each, weights=weights)) for at, each in ((0, first), (self.at, own))}
        if interval:
            margin = max(interval[1] - difference, losses.doubt / len(rows))
            interval = [difference - margin, difference + margin] if len(rows) >= MIN_LABELS else None
        low, high = interval or (0, 0)
        return {
            "records_compared": len(rows),
            losses.metric: {name: losses.finish(mean) for name, mean in means.items()},
            "difference": difference,
            "relative": difference / means[self.names[0]] if means[self.names[0]] else None,
            "interval": interval,
            "verdict": "better" if high < 0 else "worse" if low > 0 else "unclear",
        }


def _classifies(truth: GroundTruth, models: list[ModelOutput], settings: CompareOptions) -> bool:
    if settings.task or settings.loss:
        if settings.task == "classification" and settings.loss not in (None, "log"):
            raise OptionError(f"loss must be 'log' for classification, not {settings.loss!r}")
        return settings.task == "classification" or (settings.loss == "log" and not settings.task)
    classes = truth.labels.numbers.keys()
    n_words = sum(isinstance(each, str) for each in classes)
    are_scores = len(classes) == 2 and all(
        each.values is not None and np.isin(each.values[(each.values < 0) | (each.values > 1)], [*classes]).all()
        for each in models
    )
    return any(each.probabilities for each in models) or 2 * n_words >= len(classes) or classes <= {0, 1} or are_scores


def _number_losses(truth: GroundTruth, models: list[ModelOutput], loss_name: str | None) -> Losses:
    loss = choose_loss(Options(loss=loss_name), classify=False)
    if loss.traits.censored or loss_name == "density" or str(loss_name).lower() == "huber":
        advice = ". Give it a width, as in huber:1.5" * (loss_name == "huber")
        raise OptionError(f"compare cannot score the loss {loss_name!r}{advice}")
    for label in truth.labels.numbers:
        if isinstance(label, str) or not loss.allows(float(label)):
            raise InputError(f"the label {quoted(label)} is not {loss.domain}")
    for model in models:
        if model.values is None:
            raise InputError(f"{model.name} holds classes, and no numbers to compare")
    labels = np.array([*truth.labels.numbers, 0], float)[truth.labels.codes]
    forecasts, (first, *rest) = [np.asarray(each.values) for each in models], loss.traits.measures
    if not loss.traits.translates:  # we forecast 0 until a label has been positive
        forecasts = [np.where(np.arange(len(each)) < (each > NOTHING).argmax(), np.nan, each) for each in forecasts]
    values = [forecast_losses(loss.traits, labels, each) for each in forecasts]

    def others(model: int, rows: np.ndarray, weights: np.ndarray) -> dict[str, float | None]:
        return {
            m.name: m.finish(float(np.average(m.term(labels[rows], forecasts[model][rows]), weights=weights)))
            for m in rest
        }

    name = "mean squared error" if first.name == "rmse" else first.name
    return Losses(name, first.name, values, others, first.finish)


class Answers(NamedTuple):
    """A model's, for each record."""

    given: np.ndarray  # the probability of its label, or NaN if there is no prediction
    chosen: np.ndarray  # a class's code, or -1 for what no label has been
    scores: np.ndarray  # the probability of the positive class
    is_hard: bool


def _class_losses(truth: GroundTruth, models: list[ModelOutput]) -> Losses:
    """Log loss, or the error rate if any model gives only classes."""
    classes, codes = list(truth.labels.numbers), truth.labels.codes
    if len(classes) < 2:
        raise InputError(
            f"the labels' classes are only {quoted(classes)}. If blanks are a class, name it with --default-label"
        )
    positive = int(positive_codes(classes, np.bincount(codes[codes >= 0]))) if len(classes) == 2 else 0
    answers = [_answers(each, truth, positive) for each in models]
    if are_hard := any(each.is_hard for each in answers):  # so ours is judged by the classes that it chose
        models = [replace(each, probabilities={}) if each.has_plain_column else each for each in models]
        answers = [_answers(each, truth, positive) for each in models]

    def others(model: int, rows: np.ndarray, weights: np.ndarray) -> dict[str, float | None]:
        given, chosen, scores = (each[rows] for each in answers[model][:3])
        is_positive, is_alert, found = codes[rows] == positive, chosen == positive, dict[str, float | None]()
        if are_hard:
            shares = {"precision": (is_positive, is_alert), "recall": (is_alert, is_positive)}
            for name, (hits, among) in shares.items() if len(classes) == 2 else ():
                found[name] = float(np.average(hits[among], weights=weights[among])) if among.any() else None
            return found
        if n_ruled_out := int((given <= MIN_PROBABILITY).sum()):
            message = "%s gave a probability of 0 to %d of the labels. Each costs %.1f, and may decide the verdict"
            log.warning(message, models[model].name, n_ruled_out, -np.log(MIN_PROBABILITY))
        if len(classes) == 2:
            found = ranking_metrics(exact_histogram(is_positive, scores, weights), 1)
        return found | {"accuracy": float(np.average(chosen == codes[rows], weights=weights))}

    if are_hard:
        errors = [np.where(np.isnan(each.given), np.nan, each.chosen != codes) for each in answers]
        return Losses("error rate", "error_rate", errors, others, doubt=CLEAR_NATS)
    values = [-np.log(np.maximum(each.given, MIN_PROBABILITY)) for each in answers]
    return Losses("log loss", "log_loss", values, others, doubt=CLEAR_NATS)


def _answers(output: ModelOutput, truth: GroundTruth, positive: int) -> Answers:
    known, codes, by_class = truth.labels.numbers, truth.labels.codes, output.probabilities
    if not by_class and len(known) == 2 and output.values is not None:
        numbers = [each for each in known if not isinstance(each, str)]
        if not np.isin(output.values[~np.isnan(output.values)], numbers).all():
            by_class = {list(known)[positive]: output.values}
    if not by_class:
        names, places = output.classes or _as_classes(np.asarray(output.values))
        if known.keys().isdisjoint(names):
            raise InputError(f"{output.name} names none of the classes. Give a column proba_CLASS for each")
        chosen = np.array([*(known.get(each, -1) for each in names), -1])[places]
        return Answers(np.where(places < 0, np.nan, chosen == codes), chosen, chosen == positive, True)
    table = np.column_stack(list(by_class.values()))
    if ((table < 0) | (table > 1 + 1e-6)).any():
        raise InputError(f"{output.name} has scores outside 0 to 1, and log loss needs probabilities")
    is_blank, table = np.isnan(table).all(axis=1), np.nan_to_num(table)
    is_sure = np.isin(table.max(axis=1), (0, 1))
    if len(by_class) > 1:  # while we know one class, we are sure of it
        is_blank[: is_sure.argmin()] = True
    # Column 0 has what is left over, which belongs to a class if only that one lacks a column.
    lacking, totals = [code for each, code in known.items() if each not in by_class], table.sum(axis=1, keepdims=True)
    foreign = [each for each in by_class if each not in known]
    if foreign and 2 * np.isin(codes, lacking).sum() > (codes >= 0).sum():
        raise InputError(
            f"{output.name} has no column for {quoted([list(known)[code] for code in lacking])}, which most labels "
            f"are, and no label is its {quoted(foreign)}. Spell the classes alike, in --default-label too"
        )
    table = np.hstack([np.maximum(1 - totals, 0) * (len(lacking) == 1), table / np.maximum(totals, 1)])
    owners = np.array([(lacking or [-1])[0], *(known.get(each, -1) for each in by_class)])
    places = (owners == np.arange(len(known))[:, None]).argmax(axis=1)
    given = np.where(is_blank, np.nan, table[np.arange(len(codes)), places[codes]])
    if not output.probabilities:
        is_used = ~is_blank & (codes >= 0)
        _check_direction(output, list(known)[positive], codes[is_used] == positive, table[is_used, 1])
    return Answers(given, owners[table.argmax(axis=1)], table[:, places[positive]], bool(is_sure.all()))


def _check_direction(output: ModelOutput, positive: Label, is_positive: np.ndarray, scores: np.ndarray) -> None:
    """A model that is far worse than chance, both in its order and in its level, has been misread."""
    auc = ranking_metrics(exact_histogram(is_positive, scores, np.ones(len(scores))), 1)["roc_auc"]
    if auc is None or 0.5 - auc < 3 / np.sqrt(12 * np.bincount(is_positive).min()):  # three standard errors
        return
    if np.abs(scores - is_positive).mean() > 0.5:
        raise InputError(
            f"{output.name}: {output.columns[0]!r} is lowest for {quoted(positive)}, so it is not its probability. "
            f"Name the column {OURS}CLASS, after the class whose probability it holds"
        )


def _as_classes(values: np.ndarray) -> tuple[list[Label], np.ndarray]:
    names, chosen = np.unique(values, return_inverse=True)
    return names.tolist(), np.where(np.isnan(values), -1, chosen)
