"""Gradient-boosted trees that learn from data that never stops arriving."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamboost.bagging import Bag as Bag
    from streamboost.errors import StreamBoostError as StreamBoostError
    from streamboost.estimators import StreamBoostClassifier as StreamBoostClassifier
    from streamboost.estimators import StreamBoostDensity as StreamBoostDensity
    from streamboost.estimators import StreamBoostRegressor as StreamBoostRegressor
    from streamboost.evaluation import evaluate as evaluate
    from streamboost.inspection.overview import inspect as inspect
    from streamboost.inspection.report import report as report
    from streamboost.loading import load as load
    from streamboost.runtime.consume import consume as consume
    from streamboost.runtime.demo import demo as demo
    from streamboost.runtime.predict import predict as predict
    from streamboost.runtime.produce import produce as produce
    from streamboost.runtime.replay import replay as replay
    from streamboost.runtime.scan import scan as scan
    from streamboost.runtime.score import score as score

# Each name's module is imported on first use, so that `streamboost --help` imports none.
_HOMES = {
    "Bag": "bagging",
    "StreamBoostClassifier": "estimators",
    "StreamBoostDensity": "estimators",
    "StreamBoostError": "errors",
    "StreamBoostRegressor": "estimators",
    "demo": "runtime.demo",
    "consume": "runtime.consume",
    "evaluate": "evaluation",
    "inspect": "inspection.overview",
    "report": "inspection.report",
    "load": "loading",
    "predict": "runtime.predict",
    "replay": "runtime.replay",
    "scan": "runtime.scan",
    "produce": "runtime.produce",
    "score": "runtime.score",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
