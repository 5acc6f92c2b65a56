import json
import os
import resource
import threading
from pathlib import Path

import pytest

from streamboost import load, replay
from streamboost.errors import ModelFileError, OptionError
from streamboost.runtime import checkpoint
from streamboost.runtime.loop import Run
from streamboost.sinks import file_sink

ALWAYS = 1e-9  # as checkpoint_seconds: after every batch


class CrashError(Exception):
    pass


def stop_after(records):
    stop = threading.Event()
    return {"stop": stop, "watch": lambda run: run.new_records >= records and stop.set()}


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("step", ["_step", "_flush_sinks", "commit"])
def test_a_failure_after_any_step_of_a_commit_loses_and_repeats_nothing(
    make_records, write, learned_state, monkeypatch, step, output
):
    records = make_records(1500)
    for row in (50, 1150, 1250):
        records[row]["a"] = "oops"
    options = {"target": "y", "delay": 5, "checkpoint_seconds": ALWAYS, "rate": 1e9}
    monkeypatch.setattr("streamboost.sources.files.BATCHES_A_SECOND", 1e7)  # batches of 100
    replay(write("a.csv", records), model="whole", predictions=f"whole-{output}", **options)

    real = getattr(Run, step)

    def fail_afterwards(run, *arguments):
        result = real(run, *arguments)
        if run.new_records >= 1200:
            raise CrashError
        return result

    with monkeypatch.context() as patch, pytest.raises(CrashError):
        patch.setattr(Run, step, fail_afterwards)
        replay("a.csv", model="broken", predictions=output, **options)
    summary = replay("a.csv", model="broken", predictions=output, **options)

    assert summary["new_records"] == (400 if step in ("_step", "_flush_sinks") else 300)
    assert (summary["records"], summary["set_aside"]) == (1500, 3)
    assert learned_state(load("broken")) == learned_state(load("whole"))
    assert Path("broken.dead-letters.jsonl").read_text() == Path("whole.dead-letters.jsonl").read_text()
    assert rows_of(output) == rows_of(f"whole-{output}")


def rows_of(path):
    import pyarrow.parquet as pq

    return pq.read_table(path).to_pylist() if path.endswith(".parquet") else Path(path).read_text()


def test_the_source_hears_of_a_position_only_once_it_is_saved(make_records, follow):
    heard = []

    def committed(position):
        heard.append((position["next"], load("m").model.engine.learned))

    follow(
        make_records(300), hooks={"committed": committed}, model="m", task="classification", checkpoint_seconds=ALWAYS
    )
    assert heard == [(100, 100), (200, 200), (300, 300)]


def test_predictions_go_on_while_a_checkpoint_is_written_and_do_not_reach_it(make_records, follow, monkeypatch):
    has_gone_on, saved, write = threading.Event(), [], checkpoint.write

    def slow_write(path, contents):
        assert has_gone_on.wait(30)
        write(path, contents)
        saved.append(load(path).model.engine.learned)

    def watch(run):
        if run.new_records == 100:
            run.commit()
        elif run.new_records == 300:
            has_gone_on.set()

    monkeypatch.setattr(checkpoint, "write", slow_write)
    monkeypatch.setattr(checkpoint, "SHORTEST_INTERVAL", 3600)
    follow(make_records(400), hooks={"watch": watch}, model="m", task="classification", checkpoint_seconds=3600)
    assert saved == [100, 400]


def test_a_checkpoint_that_fails_stops_the_run_and_is_not_announced(make_records, follow, monkeypatch):
    def fail(*_):
        raise CrashError

    heard = []
    monkeypatch.setattr(checkpoint, "write", fail)
    with pytest.raises(CrashError):
        follow(make_records(300), hooks={"committed": heard.append}, model="m", checkpoint_seconds=ALWAYS)
    assert not heard


def test_a_stop_leaves_delayed_labels_waiting(make_records, follow, learned_state):
    records, options = make_records(600), {"task": "classification", "delay": 50}
    summary, _ = follow(records, hooks=stop_after(300), model="m", **options)
    assert (summary["interrupted"], summary["learned"]) == (True, 250)
    assert learned_state(follow(records, 37, model="m")[1]) == learned_state(follow(records, **options)[1])


@pytest.mark.parametrize("batch_rows", [1, 3, 100])
@pytest.mark.parametrize("delay", [0, 5])
def test_each_prediction_names_its_source_and_the_version_that_made_it(make_records, follow, batch_rows, delay):
    records = make_records(40)
    del records[10]["y"]
    records[20]["a"] = "oops"
    hooks = {"predictions": file_sink("out.jsonl")}
    follow(records, batch_rows, hooks, task="classification", delay=delay)
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    good = records[:20] + records[21:]
    assert [row["offset"] for row in rows] == [n for n in range(40) if n != 20]
    learned_before = [sum("y" in each for each in good[: max(0, n - delay)]) for n in range(39)]
    assert [int(row["model_version"].split("-")[1]) for row in rows] == learned_before


def test_a_quiet_source_is_checkpointed(make_records, write):
    os.mkfifo("pipe.jsonl")
    has_saved = threading.Event()

    def produce():
        with Path("pipe.jsonl").open("w") as pipe:
            pipe.writelines(json.dumps(each) + "\n" for each in make_records(30))
            pipe.flush()
            has_saved.wait(60)

    def watch(run):
        if Path("m").exists() and load("m").model.engine.learned == 30:
            has_saved.set()

    threading.Thread(target=produce, daemon=True).start()
    replay("pipe.jsonl", target="y", task="classification", model="m", checkpoint_seconds=0.1, watch=watch)
    assert has_saved.is_set()


def test_a_resumed_run_knows_its_target(make_records, follow):
    with pytest.raises(OptionError, match="--target"):
        follow(make_records(10), model="m", target=None)
    follow(make_records(10), model="m")
    assert follow(make_records(30), model="m", target=None)[0]["learned"] == 30


def test_two_learners_cannot_share_a_checkpoint(make_records, follow):
    with pytest.raises(ModelFileError, match="another learner"):
        follow(make_records(10), model="m", hooks={"watch": lambda run: follow(make_records(10), model="m")})


def test_a_full_disk_leaves_the_last_checkpoint_whole(make_records, follow):
    records = make_records(3000)
    follow(records[:100], model="m")
    before, limits = Path("m").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(ModelFileError, match="cannot write the model m"):
            follow(records, model="m")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("m").read_bytes() == before
    assert follow(records, model="m")[0]["learned"] == 3000


def test_an_older_checkpoint_rolls_the_run_back(make_records, follow):
    records = make_records(300)
    follow(records[:100], model="m")
    os.utime("m", (0, 86_400))
    follow(records, model="m")
    Path("m.older/1970-01-02T00").replace("m")
    summary, _ = follow(records, model="m")
    assert (summary["new_records"], summary["learned"]) == (200, 300)


def test_older_checkpoints_are_few_and_spaced():
    path = Path("m")
    for hour in range(24 * 6 + 5):
        path.unlink(missing_ok=True)
        path.touch()
        os.utime(path, (0, hour * 3600))
        checkpoint.keep_if_last_of_its_hour(path)
    days = ["1970-01-04T23", "1970-01-05T23", "1970-01-06T23"]
    assert sorted(each.name for each in Path("m.older").iterdir()) == [*days, "1970-01-07T03", "1970-01-07T04"]


@pytest.mark.parametrize("name", ["offset", "model_version"])
def test_a_kept_field_is_never_overwritten_by_what_a_message_carries(make_records, follow, name):
    records = [each | {name: "own"} for each in make_records(20)]
    with pytest.raises(OptionError, match=f"cannot keep the field '{name}'"):
        follow(records, hooks={"predictions": file_sink("out.csv")}, keep=[name])
