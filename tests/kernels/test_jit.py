import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamboost.kernels import jit
from streamboost.kernels.numerics import fill_uniform

ROOT = Path(jit.__file__).parents[2]
DRAW = """
import logging, numpy
logging.basicConfig(level=logging.INFO, format="%(message)s")
from streamboost.kernels.numerics import fill_uniform
draws = numpy.empty(2)
fill_uniform(1, 0, draws)
print(draws.tolist())
"""
FORK = """
import logging, os, signal, threading, numpy
from streamboost.kernels.numerics import fill_uniform
compiling, log = threading.Event(), logging.getLogger("streamboost")
log.setLevel(logging.INFO)
log.addFilter(lambda record: compiling.set())
threading.Thread(target=fill_uniform, args=(1, 0, numpy.empty(2))).start()
compiling.wait()
if not (child := os.fork()):
    signal.alarm(60)
    fill_uniform(1, 0.0, numpy.empty(2))
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
LEARN = """
import sys, numpy
from streamboost import StreamBoostClassifier
X = numpy.random.default_rng(0).normal(size=(3000, 4))
model = StreamBoostClassifier()
model.learn_many(X, X[:, 0] * X[:, 1] > 0)
model.save(sys.argv[1])
"""


def python(*arguments, cwd=ROOT, **variables):
    environment = {**os.environ, "PYTHONPATH": str(cwd), **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_an_edit_to_any_kernel_file_compiles_afresh_and_says_so(tmp_path):
    shutil.copytree(ROOT / "streamboost", tmp_path / "streamboost")
    runs = [python("-c", DRAW, cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache") for _ in range(2)]
    with (tmp_path / "streamboost/kernels/lanes.py").open("a") as other_file:
        other_file.write("# edited\n")
    runs.append(python("-c", DRAW, cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache"))
    assert ["Compiling" in run.stderr for run in runs] == [True, False, True]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    uncached = python("-c", DRAW, NUMBA_CACHE_DIR=tmp_path / "file/cache")
    assert uncached.stdout == python("-c", DRAW).stdout and "NUMBA_CACHE_DIR" in uncached.stderr


DAMAGES = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: bytes(reversed(data)),
    "flipped": lambda data: data[: len(data) // 8] + bytes([data[len(data) // 8] ^ 1]) + data[len(data) // 8 + 1 :],
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_made_again(tmp_path, monkeypatch, suffix, damage):
    def draw():
        fresh, draws = jit.Kernel(fill_uniform.function), np.empty(2)
        fresh(1, 0, draws)
        return draws.tolist(), "cached" if fresh.dispatcher.stats.cache_hits else "compiled"

    monkeypatch.setattr(jit, "CACHE_ROOT", tmp_path)
    expected, _ = draw()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert [draw(), draw()] == [(expected, "compiled"), (expected, "cached")]


def test_a_disk_that_fills_while_the_cache_is_written_does_no_harm(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    cut_short, later = (python("-B", "-c", first + DRAW, NUMBA_CACHE_DIR=tmp_path) for first in (limit, ""))
    assert cut_short.stdout == later.stdout
    assert "can be written" in cut_short.stderr and "Traceback" not in cut_short.stderr


def test_a_child_that_is_forked_during_a_compilation_can_compile(tmp_path):
    assert python("-c", FORK, NUMBA_CACHE_DIR=tmp_path).stdout == "0\n"


def test_a_cold_and_a_warm_start_give_the_same_model(tmp_path):
    for name in ("cold", "warm"):
        python("-c", LEARN, tmp_path / name, NUMBA_CACHE_DIR=tmp_path / "cache")
    assert len({hashlib.sha256((tmp_path / name).read_bytes()).digest() for name in ("cold", "warm")}) == 1


@pytest.mark.xdist_group("bounds")
def test_no_kernel_reads_or_writes_out_of_bounds(tmp_path):
    tests = ["tests/engine/test_engine.py", "tests/engine/test_scan.py"]
    chosen = ["-k", "not memory and not order"]
    python("-m", "pytest", "-q", *tests, *chosen, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path)
