"""Opens a model file of either kind."""

from streamboost.aliases import LoadedModel
from streamboost.bagging import Bag
from streamboost.estimators import as_estimator
from streamboost.model.persistence import restore
from streamboost.model.predictor import Predictor
from streamboost.storage import disk
from streamboost.storage.header import Header
from streamboost.storage.model_file import Contents, parse


def load(path: disk.PathLike) -> LoadedModel:
    """An estimator that goes on exactly where it stopped, or a frozen predictor. Nothing in the file is executed."""
    return disk.read(path, _build)


def _build(contents: Contents) -> object:
    if "members" in contents.header:
        return Bag.restore(contents)
    return Predictor(contents) if parse(contents.header, Header).frozen else as_estimator(*restore(contents))
