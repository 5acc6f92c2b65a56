"""Plain text for standard error."""

import logging
import sys

from streamboost.wording import printable


class LogLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the live view stands in for sys.stderr to keep lines above itself.
        line = record.getMessage() if sys.stderr.isatty() else self.format(record)
        print(printable(line), file=sys.stderr, flush=True)
