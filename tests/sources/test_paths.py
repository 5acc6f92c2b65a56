import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamboost.errors import InputError
from streamboost.sources.files import FileSource


def test_partition_folders_give_their_column(read, tmp_path):
    pq.write_to_dataset(pa.table({"n": [1, 1, 1], "y": ["a b", "c", None]}), tmp_path, partition_cols=["y"])
    assert set(read(tmp_path).column("y")) == {"a b", "c", None}


@pytest.mark.parametrize("name", ["absent.csv", "*.csv", ""])
def test_nothing_to_read_is_an_error_at_once(tmp_path, name):
    with pytest.raises(InputError, match=re.escape(str(tmp_path / name))):
        FileSource(tmp_path / name)
