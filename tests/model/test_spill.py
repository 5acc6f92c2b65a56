"""Records that wait on disk must teach exactly what they would have taught from memory."""

import os
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from streamboost import load
from streamboost.errors import ModelFileError
from streamboost.sinks import file_sink
from streamboost.storage import disk

SIZE = 3000


@pytest.fixture
def shrink(monkeypatch):
    def shrink():
        monkeypatch.setattr("streamboost.model.model.MAX_RESIDENT", 40)
        monkeypatch.setattr("streamboost.model.join_store.MAX_ROWS_IN_MEMORY", 300)
        monkeypatch.setattr("streamboost.model.join.PAGED_BUDGET", 5)
        monkeypatch.setattr("streamboost.model.paging.CHUNK_ROWS", 256)
        monkeypatch.setattr("streamboost.model.spill.FILE_BYTES", 50_000)

    return shrink


def stream(kind):
    """Fields and classes keep coming, a regression's level jumps, and a few times are wrong."""
    draw, rows = random.Random(0), []
    for n in range(SIZE):
        x = draw.random()
        row = {"id": n, "at": n + 1e6 * (n % 211 == 5), "x": x, "card": f"c{n % 300}"} | {
            f"new{k}": x * k for k in range(n // 700)
        }
        y = f"c{int(x * (2 + n // 600))}" if kind == "classes" else x + 1e7 * (n > 1200)
        rows.append(row | {"y": int(x > 0.7) if kind == "default" else y, "known": n + draw.uniform(-20, 700)})
    return rows


def as_messages(rows):
    records = [({k: v for k, v in row.items() if k not in ("y", "known")}, row["id"]) for row in rows]
    labels = [({"id": row["id"], "y": row["y"], "label message": True}, row["known"]) for row in rows if row["y"]]
    return [each | {"@": time} for each, time in sorted(records + labels, key=lambda pair: pair[1])]


def options_for(kind, by_message):
    own = {"classes": {}, "amounts": {"interval": 0.8, "task": "regression"}, "default": {"default_label": 0}}[kind]
    late = {} if by_message else {"label_time": "known"}
    return {"id": "id", "time": "at", "label_wait": 800, "task": "classification", "entities": ["card"]} | own | late


def learned(model):
    arrays = model.engine.to_arrays() | model.metrics.to_arrays()
    return {name: each.tobytes() for name, each in arrays.items() if not name.startswith(("waiting", "held"))}


@pytest.mark.parametrize("kind", ["classes", "amounts", "default"])
@pytest.mark.parametrize("by_message", [True, False])
def test_spilling_and_crashes_change_no_prediction(follow, shrink, kind, by_message):
    events, options = as_messages(stream(kind)) if by_message else stream(kind), options_for(kind, by_message)
    summary, whole = follow(events, 5000, {"predictions": file_sink("whole.jsonl")}, **options)
    shrink()
    for crash in (21, 10, 9, 10):

        def watch(run, batches=iter(range(1, 1000)), crash=crash):  # noqa: B008
            if (done := next(batches)) == crash:
                raise KeyboardInterrupt
            if done % 4 == 0 and run.reader:
                run.commit()

        with pytest.raises(KeyboardInterrupt):
            follow(events, 53, {"predictions": file_sink("out.jsonl"), "watch": watch}, model="m", **options)
    assert load("m").model.join.store.journal and load("m").model.join.store.spill.files
    spilled_summary, spilled = follow(events, 53, {"predictions": file_sink("out.jsonl")}, model="m", **options)
    assert Path("out.jsonl").read_text() == Path("whole.jsonl").read_text()
    assert learned(spilled) == learned(whole) and summary["learned"] > SIZE / 2
    assert all(summary[name] == spilled_summary[name] for name in ("joined", "expired", "waiting", "stray_times"))


@pytest.fixture
def half_done(follow, shrink):
    shrink()
    events, options = as_messages(stream("classes")), options_for("classes", True)
    expected = learned(follow(events, **options)[1])
    follow(events[:2500], model="m", **options)
    return lambda model: learned(follow(events, model=model, **options)[1]) == expected


def test_a_copy_from_python_takes_its_waiting_records_along(half_done):
    model = load("m")
    shutil.rmtree("m.waiting")
    model.save("saved")
    pickle.loads(pickle.dumps(model)).save("pickled")
    assert all(path.stat().st_mode & 0o077 == 0 for path in [Path("saved.waiting"), *Path("saved.waiting").iterdir()])
    assert half_done("saved") and half_done("pickled")


def test_an_older_checkpoint_keeps_its_files_and_no_others_stay(half_done):
    os.utime("m", (0, 86_400))
    assert half_done("m")
    Path("m.older/1970-01-02T00").replace("m")
    assert half_done("m")
    shutil.rmtree("m.older")
    load("m").save("m")
    assert {path.name for path in Path("m.waiting").iterdir()} == set(disk.read("m", lambda saved: saved.attachments))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "missing"),
        (lambda path: os.truncate(path, 10), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "corrupt"),
    ],
)
def test_a_damaged_file_of_waiting_records_is_named(half_done, damage, message):
    damage(path := next(Path("m.waiting").iterdir()))
    with pytest.raises(ModelFileError, match=f"{path.name}.*{message}"):
        load("m")


def test_a_checkpoint_writes_what_has_changed_and_not_what_waits(follow, shrink):
    shrink()
    records, sizes = [{"@": n, "id": n, "x": n % 7} for n in range(20_000)], []

    def watch(run):
        if run.reader:
            run.commit()
            run.saver.wait()
            journal = run.model.join.store.journal
            sizes.append((Path("m").stat().st_size, journal.size if journal else 0))

    label = {"@": 0, "id": 0, "y": 1.0, "label message": True}
    follow([*records, label], 200, {"watch": watch}, id="id", model="m", task="regression")
    files, journals = np.array(sizes).T
    assert files[-1] < 1.1 * files[10] and np.median(np.diff(journals[50:])) < 200 * 200
