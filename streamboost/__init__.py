"""Gradient-boosted trees that learn from data that never stops arriving."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamboost.bagging import Bag as Bag
    from streamboost.commands.compare import compare as compare
    from streamboost.commands.consume import consume as consume
    from streamboost.commands.demo import demo as demo
    from streamboost.commands.predict import predict as predict
    from streamboost.commands.produce import produce as produce
    from streamboost.commands.replay import replay as replay
    from streamboost.commands.scan import scan as scan
    from streamboost.commands.score import score as score
    from streamboost.commands.serve import serve as serve
    from streamboost.errors import StreamBoostError as StreamBoostError
    from streamboost.estimators import StreamBoostClassifier as StreamBoostClassifier
    from streamboost.estimators import StreamBoostDensity as StreamBoostDensity
    from streamboost.estimators import StreamBoostRegressor as StreamBoostRegressor
    from streamboost.evaluation import evaluate as evaluate
    from streamboost.inspection.overview import inspect as inspect
    from streamboost.inspection.report import report as report
    from streamboost.loading import load as load

# Each name's module is imported on first use, so that `streamboost --help` imports none.
_HOMES = {
    "Bag": "bagging",
    "StreamBoostClassifier": "estimators",
    "StreamBoostDensity": "estimators",
    "StreamBoostError": "errors",
    "StreamBoostRegressor": "estimators",
    "evaluate": "evaluation",
    "inspect": "inspection.overview",
    "report": "inspection.report",
    "load": "loading",
    **{name: f"commands.{name}" for name in ("demo", "replay", "scan", "predict", "compare", "serve")},
    **{name: f"commands.{name}" for name in ("consume", "score", "produce")},
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
