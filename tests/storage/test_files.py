import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from streamboost.errors import ModelFileError
from streamboost.storage import files
from streamboost.storage.format import Contents

CONTENTS = Contents({"name": "é\ud800"}, {"grid": np.arange(6.0).reshape(2, 3).T, "none": np.zeros((0, 2), bool)})


def test_a_file_holds_its_contents_for_its_owner_alone(tmp_path):
    files.write(tmp_path / "model", CONTENTS)
    np.testing.assert_equal(files.read(tmp_path / "model", tuple), tuple(CONTENTS))
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o600
    assert os.listdir(tmp_path) == ["model"]  # noqa: PTH208


def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path):
    files.write(path := tmp_path / "model", CONTENTS)
    before = path.read_bytes()
    script = f"""
import resource, numpy
from streamboost.storage import files, format
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
files.write({str(path)!r}, format.Contents({{}}, {{"big": numpy.zeros(10_000)}}))
"""
    result = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert f"ModelFileError: cannot write the model {path}: File too large" in result.stderr
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_missing_places_are_named(tmp_path):
    with pytest.raises(ModelFileError, match=r"cannot read the model .*absent: No such file"):
        files.read(tmp_path / "absent", tuple)
    with pytest.raises(ModelFileError, match=r"cannot write the model .*absent/model: No such file"):
        files.write(tmp_path / "absent" / "model", CONTENTS)


def test_one_learner_at_a_time_and_it_clears_old_drafts(tmp_path):
    (draft := tmp_path / ".model.0123abcd.draft").touch()
    with files.lock(tmp_path / "model"), pytest.raises(ModelFileError, match="another learner"):
        files.lock(tmp_path / "model").__enter__()
    with files.lock(tmp_path / "model"):
        assert not draft.exists()
