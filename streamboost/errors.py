"""Every exception that streamboost raises on purpose."""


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
