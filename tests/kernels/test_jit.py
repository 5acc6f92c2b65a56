import hashlib
import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamboost import kernels
from streamboost.kernels import jit
from streamboost.kernels.forest import bin_rows
from streamboost.kernels.layout import BinEdges
from streamboost.kernels.simd import fill_uniform

ROOT = Path(jit.__file__).parents[2]
DRAW = """
import logging, numpy
logging.basicConfig(level=logging.INFO, format="%(message)s")
from streamboost.kernels.simd import fill_uniform
draws = numpy.empty(2)
fill_uniform(1, 0, draws)
print(draws.tolist())
"""
FORK = """
import logging, os, signal, threading, numpy
from streamboost.kernels.simd import fill_uniform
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
BOUNDS = """
import sys, numpy, pandas, pytest
from streamboost import StreamBoostDensity, StreamBoostRegressor, sklearn
from streamboost.http.plain import warm_up_drafts
from streamboost.kernels.layout import BinEdges
from streamboost.kernels.forest import bin_rows
from streamboost.model.late_labels import statuses_of
from tests.support import changing_stream

with pytest.raises(IndexError):  # the checks are on, also within a helper
    bin_rows(BinEdges(numpy.zeros((1, 9)), numpy.zeros(1, bool)), numpy.zeros((1, 1)), numpy.zeros((1, 1), "u1"))
records, _, amounts = changing_stream(1300)
for options in ({"interval": 0.9}, {"increment": "spline"}):
    model = StreamBoostRegressor(**options)
    model.predict_then_learn(records, amounts, delay=7)
    model.explain_many(records[-70:])
    model.frozen().predict_one(records[-1])
    if model.interval:
        model.predict_interval_many(records[:70])
        model.learn_many(records[:90], amounts[:90])
for kind in ("local", "bagged", "neural"):  # scanned, which spares compiling the per-record loop again
    scanner = sklearn.StreamBoostRegressor(increment=kind)
    frozen = scanner.fit(pandas.DataFrame(records), amounts).learner_.frozen()
    frozen.explain_many(records[-70:])
    frozen.predict_one(records[-1])
model = StreamBoostRegressor(entities=["city", "a"], text=["city"])
model.predict_then_learn([{**x, "city": x["city"] * (n % 90)} for n, x in enumerate(records)], amounts, delay=7)
frozen = model.frozen()
frozen.engine.anchors.weights[:] = 0.1
frozen.predict_many(records[:70])
StreamBoostDensity().learn_many(records)
statuses_of(model.model, [1, 2])
warm_up_drafts(model.model.options)
files = "engine/test_engine engine/test_scanner model/test_join model/test_spill kernels/test_wire".split()
sys.exit(pytest.main(["-q", *(f"tests/{each}.py" for each in files), "-k", sys.argv[1]]))
"""


def python(*arguments, cwd=ROOT, **variables):
    environment = {**os.environ, "PYTHONPATH": str(cwd), **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_an_edit_to_any_kernel_file_compiles_afresh_and_says_so(tmp_path):
    shutil.copytree(ROOT / "streamboost", tmp_path / "streamboost")
    runs = [python("-c", DRAW, cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache") for _ in range(2)]
    with (tmp_path / "streamboost/kernels/tracker/blend.py").open("a") as other_file:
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
    quick = "not (memory or order or accurate or forked or weights or later_row or dropped or stops)"
    python("-c", BOUNDS, quick, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path)
    names = (each.name for each in pkgutil.walk_packages(kernels.__path__, "streamboost.kernels."))
    members = (member for name in names for member in vars(importlib.import_module(name)).values())
    defined = {member.function.__name__ for member in members if isinstance(member, jit.Kernel)}
    ran = {path.name.split("-")[0].split(".")[1] for path in tmp_path.rglob("*.nbi")}
    assert "refocus" in defined and defined == ran


@pytest.mark.parametrize(
    "edges",
    [np.zeros((2, 256), np.float32), np.zeros((2, 512))[:, ::2], np.zeros((256, 2)).T, np.broadcast_to(0.0, (2, 256))],
    ids=["dtype", "strided", "transposed", "read-only"],
)
def test_the_tests_refuse_an_array_that_a_kernel_would_misread(edges):
    rest = np.zeros((3, 2)), np.zeros((2, 3), np.uint8)
    bin_rows(BinEdges(np.zeros((2, 256)), np.zeros(2, bool)), *rest)
    with pytest.raises(TypeError, match="bin_rows takes"):
        bin_rows(BinEdges(edges, np.zeros(2, bool)), *rest)


def test_switching_the_compiler_off_is_a_clear_error():
    with pytest.raises(AssertionError, match="StreamBoostError: unset NUMBA_DISABLE_JIT"):
        python("-c", LEARN, "unused", NUMBA_DISABLE_JIT=1)
