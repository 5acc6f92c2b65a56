"""A model's whole state as one file, with whatever its caller must keep in step with it."""

import copyreg
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from streamboost.aliases import Value
from streamboost.encoding.classes import Probation, check_classes
from streamboost.encoding.encoder import Encoder, SavedEncoder
from streamboost.engine import restore_engine
from streamboost.engine.arrays import plain, require
from streamboost.errors import ModelFileError, OptionError
from streamboost.features import Features, Plan
from streamboost.model.base_model import BaseModel
from streamboost.model.join import JoinRules
from streamboost.model.join_store import OnDisk
from streamboost.model.migration import Count, FirstJoin, migrate_join
from streamboost.model.model import Model
from streamboost.model.predictor import Predictor
from streamboost.storage import disk
from streamboost.storage.header import Header, saved_options
from streamboost.storage.model_file import Contents, parse


@dataclass
class Extra:
    """A run's own state, such as its positions."""

    json: dict[str, object] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


class _ModelHeader(Header):
    lineage: str
    seen: list[bool | int | float | str]
    encoder: SavedEncoder
    extra: dict[str, object]
    probation: Probation = msgspec.field(default_factory=Probation)
    label_lead: Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)] = 0
    on_disk: OnDisk = msgspec.field(default_factory=OnDisk)
    features: Plan = msgspec.field(default_factory=lambda: Plan(closed=True))


class _FirstHeader(msgspec.Struct):
    delay: Count
    oldest_slot: Count


def snapshot(model: Model, extra: Extra | None = None) -> Contents:
    """A copy, which another thread may write while the model goes on."""
    extra = extra or Extra()
    with model.lock:
        intervals, (on_disk, attachments) = model.scorecard.intervals, model.join.store.attachments()
        header = _ModelHeader(
            frozen=False,
            task=model.task,
            options=saved_options(model.options),
            version=model.version,
            classes=model.labels.classes,
            lineage=model.lineage,
            seen=model.labels.seen,
            encoder=model.encoder.to_json(),
            extra=extra.json,
            probation=model.labels.probation,
            features=model.features.plan,
            label_lead=model.labels.extra_labels,
            on_disk=on_disk,
        )
        contents = Contents.of(
            header,
            engine=model.engine.to_arrays(),
            features=model.features.to_arrays(),
            metrics=model.metrics.to_arrays(),
            scorecard=model.scorecard.to_arrays(),
            intervals=intervals.to_arrays() if intervals else {},
            reserved=model.reserved.to_arrays() if model.reserved else {},
            join=plain(model.join.store.to_arrays()),
            extra=extra.arrays,
        )
        return Contents(contents.header, {name: array.copy() for name, array in contents.arrays.items()}, attachments)


def restore(contents: Contents, folder: Path | None = None, **option_changes: Value) -> tuple[Model, Extra]:
    """Waiting records spill to `folder`. `option_changes` are for those that shape no model: threads and limits."""
    if parse(contents.header, Header).frozen:
        raise ModelFileError("it is a frozen predictor, which cannot learn")
    header = parse(contents.header, _ModelHeader)
    options = header.restore_options(**option_changes)
    engine = restore_engine(options, header.task, contents.section("engine"))
    model = Model(options, header.task, engine)
    model.lineage = header.lineage
    model.encoder = Encoder.from_json(options, header.encoder, engine.n_columns - header.features.n_made)
    model.labels.restore(header.seen, header.classes)
    model.labels.probation, model.labels.extra_labels = header.probation, header.label_lead
    model.features = Features(model.encoder, model.classes, engine.loss, header.features)
    model.features.restore(contents.section("features"))
    check_classes(model.classes, engine.loss.predictions(np.zeros((1, engine.n_outputs))))
    model.metrics.restore(contents.section("metrics"))
    model.scorecard.restore(contents.section("scorecard"), model.features)
    if intervals := model.scorecard.intervals:
        intervals.restore(contents.section("intervals"), model.features, model.metrics.outcomes())
    if reserved := contents.section("reserved"):
        model.reserved = model.scorecard.new_metrics()
        model.reserved.restore(reserved)
    model.join.store.folder = folder
    _restore_join(model, contents, header.on_disk)
    return model, Extra(header.extra, contents.section("extra"))


def _restore_join(model: Model, contents: Contents, on_disk: OnDisk) -> None:
    join, labels = model.join, None if model.classes is None else model.labels
    if saved := contents.section("join"):
        join.store.restore(saved, on_disk, contents.attachments)
        join.follow(JoinRules(*join.store.tables.rules[0].item()))
    else:
        first, old = parse(contents.header, _FirstHeader), FirstJoin.of(contents.section("extra"))
        migrate_join(join, old, first.delay, first.oldest_slot, contents.section("waiting"), labels)
    n_labels = len(model.labels.seen)
    for held in join.store.held_labels():
        is_valid = np.isin(held, range(n_labels)) if labels else model.engine.loss.allows(held)
        require(is_valid, "a waiting label is invalid")
    require(not join.streak["length"] or join.streak["label"] < n_labels, "a waiting label is invalid")


def save_model(model: Model, path: disk.PathLike, extra: Extra | None = None) -> None:
    disk.write(path, snapshot(model, extra))


def load_model(path: disk.PathLike, **option_changes: Value) -> tuple[Model, Extra]:
    return disk.read(path, lambda contents: restore(contents, **option_changes))


def open_model(model: object) -> tuple[BaseModel, Extra]:
    """From an estimator, a frozen predictor, or the path of either. Unlike `streamboost.load`, it spares River."""
    if isinstance(model, str | os.PathLike):
        return disk.read(model, _open)
    if not isinstance(inner := getattr(model, "model", model), BaseModel):
        raise OptionError(f"expected one estimator, a frozen predictor or a path, not a {type(model).__name__}")
    return inner, getattr(model, "extra", None) or Extra()


def _open(contents: Contents) -> tuple[BaseModel, Extra]:
    return (Predictor(contents), Extra()) if parse(contents.header, Header).frozen else restore(contents)


def _unpickle(contents: Contents, threads: int | None) -> Model:
    return restore(contents, threads=threads)[0]


copyreg.pickle(Model, lambda model: (_unpickle, (snapshot(model), model.options.threads)))
