"""Files written by earlier releases must open whole. Never write a folder of `data/` again once it is released.

`python -m tests.model.test_stored_models tests/data/format-N` makes the folder of a new format.
"""

import contextlib
import json
import lzma
import sys
import tempfile
from pathlib import Path

import pytest

from streamboost import StreamBoostClassifier, StreamBoostDensity, StreamBoostRegressor, load, replay
from streamboost.storage.model_file import FORMAT

DATA = Path(__file__).parents[1] / "data"
LEARNED = 200
RECORDS = [{"at": 60 * n, "size": n * 7 % 31 if n % 9 else None, "shop": "abcde"[n % 5]} for n in range(260)]
AMOUNTS = [1 + (record["size"] or 0) + 10 * (record["shop"] == "c") for record in RECORDS]
GRADES = ["low" if amount < 12 else "middle" if amount < 24 else "high" for amount in AMOUNTS]
LATE = {"target": "y", "time": "at", "label_time": "known", "label_wait": 1800, "default_label": "low"}


def answers(model):
    if getattr(model, "classes", None):
        return [model.predict_proba_one(record)[grade] for record in RECORDS[-10:] for grade in model.classes]
    return [model.predict_one(record) for record in RECORDS[-10:]]


def write_records(path, rows):
    labels = [{"y": grade, "known": 60 * n + 600} if grade != "low" else {} for n, grade in enumerate(GRADES)]
    path.write_text("".join(json.dumps(RECORDS[n] | labels[n]) + "\n" for n in rows))
    return path


def write_models():
    small = {"effort": 0.25, "memory_mb": 8}
    models = {
        "classifier": (StreamBoostClassifier(**small), GRADES),
        "tweedie": (StreamBoostRegressor(loss="tweedie", interval=0.9, **small), AMOUNTS),
        "spline": (StreamBoostRegressor(increment="spline", **small), AMOUNTS),
    }
    for name, (model, labels) in models.items():
        model.predict_then_learn(RECORDS[:LEARNED], labels[:LEARNED], delay=5)
        model.save(f"{name}.sb")
    models["classifier"][0].frozen().save("frozen.sb")
    density = StreamBoostDensity(**small)
    density.learn_many(RECORDS[:LEARNED])
    density.save("density.sb")
    replay(write_records(Path("first.jsonl"), range(LEARNED)), model="run.sb", **LATE, **small)


def write_folder(folder):
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_models()
        expected = {}
        for path in sorted(Path().glob("*.sb")):
            (folder / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
            expected[f"{path.name}.xz"] = answers(load(path))
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def unpacked(path, folder):
    (folder / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    return folder / path.stem


def test_every_format_has_its_files():
    assert {folder.name for folder in DATA.iterdir()} == {f"format-{n + 1}" for n in range(FORMAT)}


@pytest.mark.parametrize("path", sorted(DATA.glob("*/*.sb.xz")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_model_predicts_the_same(path, tmp_path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.name]
    assert len(set(expected)) > 5
    assert answers(load(unpacked(path, tmp_path))) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("folder", sorted(DATA.iterdir()), ids=lambda folder: folder.name)
def test_a_stored_run_goes_on_with_its_waiting_records(folder, tmp_path):
    model = unpacked(folder / "run.sb.xz", tmp_path)
    summary = replay(write_records(tmp_path / "second.jsonl", range(LEARNED, len(RECORDS))), model=model, **LATE)
    assert summary["records"] == summary["learned"] + summary["waiting"] == len(RECORDS)
    assert summary["learned"] > LEARNED


if __name__ == "__main__":
    write_folder(Path(sys.argv[1]).resolve())
