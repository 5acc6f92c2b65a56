import copy
import pickle
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from streamboost import StreamBoostClassifier, StreamBoostRegressor, load
from streamboost.errors import InputError, ModelFileError
from streamboost.model.persistence import Extra, load_model, save_model, snapshot
from streamboost.storage import disk
from streamboost.storage.model_file import CHECKSUM, MAGIC, PREFIX, Contents
from tests.support import changing_stream, saved_bytes

RECORDS, CLASSES, AMOUNTS = changing_stream(600)


@cache
def trained(classify=True):
    model = (StreamBoostClassifier if classify else StreamBoostRegressor)(seed=np.int64(3), ignore=["id"])
    model.predict_then_learn(RECORDS[:400], (CLASSES if classify else AMOUNTS)[:400], delay=9)
    return model


@pytest.mark.parametrize("labels", [CLASSES, AMOUNTS], ids=["classes", "amounts"])
def test_learning_goes_on_exactly_where_it_stopped(tmp_path, labels):
    model = copy.deepcopy(trained(labels is CLASSES))
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.seed, loaded.version) == (type(model), 3, model.version)
    expected, found = (each.predict_then_learn(RECORDS[400:], labels[400:], delay=9) for each in (model, loaded))
    assert found == expected
    assert saved_bytes(loaded) == saved_bytes(model)


def test_a_runs_own_state_survives_a_save_from_python(tmp_path):
    save_model(trained().model, tmp_path / "model", Extra({"offset": 7}, {"bytes": np.arange(3, dtype=np.uint8)}))
    load(tmp_path / "model").save(tmp_path / "again")
    model, extra = load_model(tmp_path / "again", max_classes=2000)
    assert (extra.json, extra.arrays["bytes"].tolist(), model.labels.limit) == ({"offset": 7}, [0, 1, 2], 2000)


def test_a_frozen_predictor_is_public_fixed_and_free_of_records(tmp_path):
    model = copy.deepcopy(trained())
    predictor = model.frozen()
    expected = predictor.predict_proba_many(RECORDS)
    model.learn_many(RECORDS, CLASSES[::-1])
    predictor.save(path := tmp_path / "predictor")
    (tmp_path / "ordinary").touch()
    assert stat.S_IMODE(path.stat().st_mode) == stat.S_IMODE((tmp_path / "ordinary").stat().st_mode)
    assert b"Oslo" not in path.read_bytes()
    for each in (predictor, load(path), pickle.loads(pickle.dumps(predictor))):
        with ThreadPoolExecutor(3) as pool:
            for found, row in zip(pool.map(each.predict_proba_one, RECORDS), expected, strict=True):
                assert found == pytest.approx(row, abs=1e-5)
    assert np.mean(np.array(predictor.predict_many(RECORDS)) == CLASSES) > 0.75
    with pytest.raises(ModelFileError, match="frozen predictor, which cannot learn"):
        load_model(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a streamboost model"),
        (pickle.dumps, "not a streamboost model"),
        (lambda data: data[:20], "truncated"),
        (lambda data: data[:-100], "truncated"),
        (lambda data: data + b"\n", "corrupt"),
        (lambda data: data[:-50] + bytes([data[-50] ^ 1]) + data[-49:], "checksum"),
        (lambda data: MAGIC + struct.pack("<I", 3) + data[len(MAGIC) + 4 :], "format 3"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    (path := tmp_path / "model").write_bytes(damage(saved_bytes(trained())))
    with pytest.raises(ModelFileError, match=f"{path}: .*{message}"):
        load(path)


def test_a_changed_byte_in_any_part_of_a_file_is_refused(tmp_path):
    data, arrays = saved_bytes(trained()), snapshot(trained().model).arrays
    sizes = [array.nbytes for _, array in sorted(arrays.items()) if array.size]
    ends = len(data) - CHECKSUM.size - sum(sizes) + np.cumsum([0, *sizes])  # of the header, then of each array
    in_arrays = [*ends[:-1], *(ends[:-1] + ends[1:]) // 2, *ends[1:] - 1]
    for place in {*range(PREFIX.size), *range(0, ends[0], 37), *in_arrays, *range(ends[-1], len(data))}:
        (tmp_path / "model").write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        with pytest.raises(ModelFileError):
            load(tmp_path / "model")


def places_in(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(child)


def falsified(contents, rng):
    """With one value or shape changed, in the header or in an array."""
    header, arrays, _ = copy.deepcopy(contents)
    name = rng.choice(sorted(arrays))
    if rng.random() < 0.4:
        places = list(places_in(header))
        parent, key = places[rng.integers(len(places))]
        parent[key] = [None, -1, 0, 3, 2**70, 0.5, "", "category", "number", [], [1], {}, True][rng.integers(13)]
    elif rng.random() < 0.3 or not arrays[name].size:
        arrays[name] = [arrays[name][1:], arrays[name][None], np.zeros(3, np.int16)][rng.integers(3)]
    else:
        with np.errstate(all="ignore"):
            wrong = np.array(rng.choice([-1, 0, 1, 200, 1e6, 1e18, np.nan])).astype(arrays[name].dtype)
        arrays[name].flat[rng.integers(min(arrays[name].size, 8))] = wrong
    return Contents(header, arrays)


@pytest.mark.parametrize("classify", [True, False])
@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_wrong_file_with_a_right_checksum_is_refused_or_works(tmp_path, classify, frozen):
    def works(contents):
        disk.write(tmp_path / "model", contents)
        try:
            loaded = load(tmp_path / "model")
            assert len(loaded.predict_many(RECORDS[:20])) == 20
            if not frozen:
                loaded.predict_then_learn(RECORDS[400:500], (CLASSES if classify else AMOUNTS)[400:500], delay=9)
                assert loaded.model.summary()
        except (ModelFileError, InputError):  # a valid model may have other fields or limits
            return False
        return True

    model = trained(classify)
    contents = model.frozen().contents if frozen else snapshot(model.model)
    assert works(contents)
    outcomes = [works(falsified(contents, np.random.default_rng(seed))) for seed in range(100)]
    assert 10 < sum(outcomes) < 90  # many changes are harmless, and many are not
