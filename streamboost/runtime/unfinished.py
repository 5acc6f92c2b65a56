"""Lets a backtest go on from where its file ended, as if it had not.

At the end of a file, `replay` learns the labels that still wait, so that the saved model knows all that the file does.
Those labels lie in the future of rows that are appended later. So the checkpoint also holds the model from just before
it learned them, which only a later `replay` takes up.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamboost.errors import ModelFileError
from streamboost.model.model import Model
from streamboost.model.persistence import snapshot
from streamboost.storage.model_file import Contents, section

SECTION = "extra/unfinished"  # among a run's own state, which Python keeps when it saves the model again
Count = Annotated[int, msgspec.Meta(ge=0)]


class Unfinished(msgspec.Struct):
    header: dict[str, object]
    attachments: dict[str, tuple[Count, Count]]  # each one's size and checksum, since they grow
    finished: str  # what the model went on to be. If it has changed since, this one is out of date


def before_the_end(model: Model) -> Contents | None:
    """None if no label waits."""
    return snapshot(model) if model.join.totals["n_promises"] or model.engine.n_unripe else None


def with_unfinished(contents: Contents, model: Model, earlier: Contents | None) -> Contents:
    """`contents` are those of the finished `model`."""
    if earlier is None:
        return contents
    files = {name: (file.size, file.checksum) for name, file in earlier.attachments.items()}
    about = np.frombuffer(msgspec.json.encode(Unfinished(earlier.header, files, _state_of(model))), np.uint8)
    arrays = {f"{SECTION}/{name}": array for name, array in (earlier.arrays | {"about": about}).items()}
    return Contents(contents.header, contents.arrays | arrays, {**earlier.attachments, **contents.attachments})


def unfinished_in(contents: Contents, model: Model) -> Contents | None:
    """With the options of the finished `model`, whose limits may have been raised."""
    if "about" not in (arrays := section(contents.arrays, SECTION)):
        return None
    try:
        about = msgspec.json.decode(arrays.pop("about").tobytes(), type=Unfinished)
    except (msgspec.DecodeError, UnicodeError):
        raise ModelFileError("its unfinished model is damaged") from None
    held = contents.attachments
    if about.finished != _state_of(model) or not held.keys() >= about.attachments.keys():
        return None
    files = {name: held[name]._replace(size=size, checksum=crc) for name, (size, crc) in about.attachments.items()}
    return Contents(about.header | {"options": contents.header["options"]}, arrays, files)


def _state_of(model: Model) -> str:
    return f"{model.version} {model.encoder.records}"
