"""Every exception that streamboost raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class StreamBoostError(Exception):
    """A mistake that the user can mend. The message names the cause, so the command prints no traceback."""


class OptionError(StreamBoostError, ValueError):
    """An option is out of range, or contradicts another one or a saved model."""


class InputError(StreamBoostError, ValueError):
    """A record, a label or a file cannot be used."""


class ModelFileError(StreamBoostError, ValueError):
    """A model file cannot be read or written."""


class BrokerError(StreamBoostError):
    """Kafka cannot be reached, refuses a request, or no longer holds what a checkpoint expects."""


class MissingExtraError(StreamBoostError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Around an optional import. It names the package, since `pip install ".[extra]"` works only in a clone."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"this needs the {extra} extra. Install it with: pip install {package}") from error
