import json
from dataclasses import dataclass, field

import pytest

from streamboost.sources.file_options import FileOptions
from streamboost.sources.files import FileSource


@dataclass
class Reading:
    position: dict
    rows: list = field(default_factory=list)
    places: list = field(default_factory=list)
    rejected: list = field(default_factory=list)
    checkpoints: list = field(default_factory=list)  # rows so far, rejections so far, position

    def column(self, name):
        return [row[name] for row in self.rows]


@pytest.fixture(scope="session")
def read():
    def read(paths, position=None, batch_rows=1000, verbatim=(), **options):
        source = FileSource(paths, FileOptions(**options), batch_rows=batch_rows, verbatim=verbatim)
        result = Reading(position or {})
        for batch in source.read(result.position):
            assert batch.size <= batch_rows and all(len(column) == batch.size for column in batch.columns.values())
            lists = {name: c if isinstance(c, list) else c.to_pylist() for name, c in batch.columns.items()}
            result.rows += [{name: values[row] for name, values in lists.items()} for row in range(batch.size)]
            result.places += [batch.origin(row).place for row in range(batch.size)]
            result.rejected += batch.rejected
            result.position = json.loads(json.dumps(batch.position, sort_keys=True))
            result.checkpoints.append((len(result.rows), len(result.rejected), result.position))
        return result

    return read


@pytest.fixture
def read_text(read, tmp_path):
    def read_text(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **options)

    return read_text
