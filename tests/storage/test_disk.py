import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from streamboost.errors import ModelFileError
from streamboost.storage import disk
from streamboost.storage.model_file import Contents

CONTENTS = Contents({"name": "é\ud800"}, {"grid": np.arange(6.0).reshape(2, 3).T, "none": np.zeros((0, 2), bool)})


def test_a_file_holds_its_contents_for_its_owner_alone(tmp_path):
    disk.write(tmp_path / "model", CONTENTS)
    np.testing.assert_equal(disk.read(tmp_path / "model", tuple), tuple(CONTENTS))
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o600
    assert os.listdir(tmp_path) == ["model"]  # noqa: PTH208


def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path):
    disk.write(path := tmp_path / "model", CONTENTS)
    before = path.read_bytes()
    script = f"""
import resource, numpy
from streamboost.storage import disk, model_file
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
disk.write({str(path)!r}, model_file.Contents({{}}, {{"big": numpy.zeros(10_000)}}))
"""
    result = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert f"ModelFileError: cannot write the model {path}: File too large" in result.stderr
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_missing_places_are_named(tmp_path):
    with pytest.raises(ModelFileError, match=r"cannot read the model .*absent: No such file"):
        disk.read(tmp_path / "absent", tuple)
    with pytest.raises(ModelFileError, match=r"cannot write the model .*absent/model: No such file"):
        disk.write(tmp_path / "absent" / "model", CONTENTS)


def test_one_learner_at_a_time_and_it_clears_old_drafts(tmp_path):
    (draft := tmp_path / ".model.0123abcd.draft").touch()
    with disk.lock(tmp_path / "model"), pytest.raises(ModelFileError, match="another learner"):
        disk.lock(tmp_path / "model").__enter__()
    with disk.lock(tmp_path / "model"):
        assert not draft.exists()


def test_the_lock_ends_with_a_killed_process(tmp_path):
    script = "import sys; from streamboost.storage.disk import lock\nwith lock(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", script, tmp_path / "model"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(ModelFileError, match="another learner"):
            disk.lock(tmp_path / "model").__enter__()
        holder.kill()
    with disk.lock(tmp_path / "model"):
        assert stat.S_IMODE((tmp_path / ".model.lock").stat().st_mode) == 0o600


def test_the_lock_makes_no_folder(tmp_path):
    with pytest.raises(ModelFileError, match=r"cannot write the model .*absent/model: No such file"):
        disk.lock(tmp_path / "absent" / "model").__enter__()
    assert not list(tmp_path.iterdir())
