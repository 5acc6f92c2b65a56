"""Records that were set aside, one JSON object a line, in a file that only its owner can read."""

import base64
import os
from collections.abc import Iterable
from pathlib import Path

from streamboost.sinks.columns import to_json
from streamboost.sinks.journal import Journal, holds, make_way, writing
from streamboost.sources.batch import Position, Rejected


class DeadLetterFile:
    """Opens, flushes and closes as a Sink does. The file is made when the first record comes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.journal: Journal | None = None

    def open(self, position: Position) -> None:
        if position and not holds(self.path, position):
            make_way(self.path)
        if self.path.is_file():
            self._journal().cut(position)

    def _journal(self) -> Journal:
        if self.journal is None:
            self.journal = Journal(self.path, 0o600)
            if self.path.is_file():
                with writing(self.path):
                    self.path.chmod(0o600)  # it may have been there already
        return self.journal

    def write(self, rejected: Iterable[Rejected]) -> None:
        if data := b"".join(map(_line, rejected)):
            self._journal().append(data)

    def flush(self) -> Position:
        position = self.journal.flush() if self.journal and self.path.is_file() else {}
        return position if position.get("bytes") else {}

    def close(self) -> None:
        if self.journal:
            self.journal.close()


def _line(rejected: Rejected) -> bytes:
    place, data = rejected.origin
    try:
        record = {"data": data.decode()}
    except UnicodeDecodeError:
        record = {"data_base64": base64.b64encode(data).decode()}
    return to_json({"place": place, "reason": rejected.reason} | record) + b"\n"
