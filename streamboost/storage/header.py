"""What every model file's header says, whether it holds a learner or a frozen predictor."""

from dataclasses import replace

import msgspec

from streamboost.aliases import Value
from streamboost.engine import Task, resolve_task
from streamboost.errors import ModelFileError, OptionError
from streamboost.options import Options


class Header(msgspec.Struct):
    frozen: bool
    task: Task
    options: dict[str, Value]
    version: str
    classes: list[bool | int | float | str]  # by code

    def restore_options(self, **changes: Value) -> Options:
        try:
            options = Options(**self.options)
            resolve_task(options, self.task)
        except (OptionError, TypeError) as error:
            raise ModelFileError(f"its options are invalid: {error}") from None
        return replace(options, **changes)


def saved_options(options: Options) -> dict[str, object]:
    """Threads belong to the machine, and never change the model."""
    return vars(options) | {"threads": None}
