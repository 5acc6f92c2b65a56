"""The options of `serve`. Importing this is cheap, so that `--help` can read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from streamboost.errors import OptionError
from streamboost.options import SWITCH
from streamboost.runtime.settings import OF_LABELS, PATH, OutputOptions, PublishOptions, StreamOptions
from streamboost.runtime.topic_settings import TEXT

TOKEN_VARIABLE = "STREAMBOOST_TOKEN"
NOT_FOR_SERVE = ("delay", "max_set_aside")  # labels come when they come, and a bad record is its sender's problem


@dataclass(frozen=True)
class ReplicaOptions(OutputOptions):
    address: Annotated[str, TEXT] = "127.0.0.1:8000"
    """PORT or HOST:PORT. Any host but loopback needs a token in STREAMBOOST_TOKEN."""
    model: Annotated[str | None, PATH] = None
    """A learner's checkpoint, new or not. Or a frozen predictor's path or URI, which a replica serves and follows."""
    model_topic: Annotated[str | None, TEXT] = None
    """The topic to which a learner sends its predictors. With no --model, be a replica that follows it."""
    share_port: Annotated[bool, SWITCH] = False
    """Let other replicas listen at the same address. The system shares out the connections."""
    metrics_address: Annotated[str | None, TEXT] = None
    """Serve this process's /metrics at this PORT or HOST:PORT too, with no token."""


@dataclass(frozen=True)
class ServeOptions(ReplicaOptions, PublishOptions, StreamOptions):
    command = "serve"

    @property
    def late_roles(self) -> tuple[str, ...]:
        return OF_LABELS

    def check_fields(self, loss: str | None) -> None:
        if "density" in (loss, self.task):
            raise OptionError("serve learns from labels, and a density has none. Serve its frozen predictor instead")
        if self.target is None:
            found = "is not frozen, as a replica's must be" if Path(str(self.model)).exists() else "does not exist"
            raise OptionError(f"{self.model} {found}. To learn, name the field to predict with --target")
        super().check_fields(loss)
        if self.id is None:
            raise OptionError("name the field that matches labels to records with --id")
        if self.share_port:
            raise OptionError("--share-port is for replicas: a label must reach the process that holds its record")
