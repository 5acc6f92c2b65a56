import threading
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from streamboost import load, replay
from streamboost.errors import InputError

LATE = {"target": "y", "time": "paid_at", "label_time": "known", "entities": ["shop"], "label_wait": "1d"}


@pytest.fixture
def records(make_records):
    """The flags spell the time and the id in another way than the file."""
    return [
        each | {"Order ID": n, "Paid At": 1.7e9 + 60 * n, "known": 1.7e9 + 600 * (n // 10 + 50 + n % 3)}
        for n, each in enumerate(make_records(3000))
    ]


def exported(records, size):
    """As the table stood when it had so many rows."""
    now = records[size - 1]["Paid At"]
    return [each if (each["known"] or 0) <= now else each | {"y": None, "known": None} for each in records[:size]]


def n_labels(rows):
    return sum(each["y"] is not None for each in rows)


@pytest.mark.parametrize("name", ["export.csv", "export.jsonl"])
@pytest.mark.parametrize("default", [{}, {"default_label": 0}])
def test_nightly_exports_give_the_predictions_of_one_run(records, write, caplog, name, default):
    records = [x | {"y": None, "known": None} if default and not x["y"] else x for x in records]
    options = LATE | default | {"id": "order_id"}
    whole = replay(write(name, exported(records, 3000)), model="whole", predictions="whole.csv", **options)
    for size in (1700, 1800, 1800, 2600, 3000):
        summary = replay(write(name, exported(records, size)), model="m", predictions="nightly.csv", **options)
    assert Path("nightly.csv").read_text() == Path("whole.csv").read_text()
    counts = ("records", "learned", "joined", "expired", "waiting", "repeated_records", "unmatched_labels", "log_loss")
    assert [summary[each] for each in counts] == [whole[each] for each in counts]
    assert "labels have stopped" not in caplog.text and load("m").model.join.trouble is None


def with_underscores(rows):
    return [{name.replace(" ", "_"): value for name, value in each.items()} for each in rows]


def load_into_lake(records, start, stop):
    """A night's job: append the new rows, and then merge in the labels that have come."""
    rows = with_underscores(exported(records, stop))
    table = pa.Table.from_pylist(rows)
    blank = pa.Table.from_pylist([each | {"y": None, "known": None} for each in rows[start:]], table.schema)
    write_deltalake("lake", blank if start else table, mode="append")
    merge = DeltaTable("lake").merge(table.filter(table["y"].is_valid()), "s.Order_ID = t.Order_ID", "s", "t")
    if start:
        merge.when_matched_update_all("t.y IS NULL").execute()


@pytest.mark.parametrize("runs", [(1000, 1900, 2400, 3000), (1000, 3000)])
@pytest.mark.parametrize("default", [{}, {"default_label": 0}])
def test_a_table_whose_labels_are_merged_in_gives_the_predictions_of_one_run(records, write, runs, default):
    records = [x | {"y": None, "known": None} if default and not x["y"] else x for x in records]
    options = LATE | default | {"id": "order_id", "label_wait": "10h"}  # which is less than a night's rows span
    rows = with_underscores(exported(records, 3000))
    whole = replay(write("a.jsonl", rows), model="whole", predictions="whole.csv", **options)
    for start, stop in [(0, 1000), (1000, 1900), (1900, 2400), (2400, 3000)]:
        load_into_lake(records, start, stop)
        if stop in runs:
            event = threading.Event()  # the first run is stopped once it has taken a batch

            def watch(run, event=event):
                if run.new_records:
                    event.set()

            for each in ({"stop": event, "watch": watch}, {}):
                summary = replay("lake", model="m", predictions="nightly.csv", **options, **each)
    assert Path("nightly.csv").read_text() == Path("whole.csv").read_text()
    counts = ("records", "learned", "joined", "expired", "waiting", "repeated_records", "overdue_labels", "log_loss")
    assert [summary[each] for each in counts] == [whole[each] for each in counts]


def test_without_an_id_labels_that_are_merged_in_are_refused(records):
    load_into_lake(records, 0, 1000)
    replay("lake", model="m", ignore=["order_id"], **LATE)
    load_into_lake(records, 1000, 1500)
    with pytest.raises(InputError, match=r"filled in.*--id"):
        replay("lake", model="m")


def test_several_exports_in_one_run_whose_ignored_status_changes(records, write):
    def with_status(size):
        return [each | {"status": "open" if each["y"] is None else "closed"} for each in exported(records, size)]

    options = LATE | {"id": "order_id", "ignore": ["status"]}
    whole = replay(write("whole.csv", with_status(3000)), **options)
    summary = replay([write(f"{size}.csv", with_status(size)) for size in (100, 1700, 3000)], model="m", **options)
    assert (summary["learned"], summary["log_loss"]) == (whole["learned"], whole["log_loss"])
    assert replay(write("again.jsonl", with_status(3000)), model="m", ignore=["status", "b"])["records"] == 3000


def test_labels_that_come_too_late_are_counted_and_lengthen_an_automatic_wait(records, write, caplog):
    slow = [each | {"known": each["known"] + 86_400 * (each["Order ID"] % 2)} for each in records]
    for size in (1600, 3000):
        summary = replay(write("a.csv", exported(slow, size)), model="m", id="order_id", **LATE | {"label_wait": None})
    assert summary["overdue_labels"] > 0 and "Raise it" in caplog.text
    assert summary["learned"] + summary["overdue_labels"] == n_labels(exported(slow, 3000))
    assert load("m").model.join.totals["wait"] > max(each["known"] - each["Paid At"] for each in slow)


def test_last_rows_that_have_only_the_quicker_class_are_no_file_of_only_positives(records, write):
    records = [x | {"y": int(x["a"] > 0.5), "known": x["Paid At"] + (600 if x["a"] > 0.5 else 80_000)} for x in records]
    rows = exported(records, 3000)
    assert replay(write("a.csv", rows), **LATE)["learned"] == n_labels(rows)
    with pytest.raises(InputError, match="--default-label"):
        replay(write("b.csv", rows), **LATE | {"label_wait": "2h"})


def test_labels_that_are_filled_in_pass_through_the_transform(records, write):
    def flip(record):
        return record | {"y": 1 - record["y"]} if "y" in record else record

    options = LATE | {"id": "order_id", "transform": flip}
    whole = replay(write("a.csv", exported(records, 3000)), **options)
    for size in (1500, 3000):
        summary = replay(write("a.csv", exported(records, size)), model="m", **options)
    assert summary["log_loss"] == whole["log_loss"]


def test_a_row_that_is_stated_again_brings_its_label_and_another_record_of_that_id_does_not(records, write):
    replay(write("first.csv", exported(records, 1000)), model="m", id="order_id", **LATE)
    others = [each | {"Paid At": records[999]["Paid At"]} for each in records[800:900]]
    summary = replay(write("changes.csv", records[600:800] + others), model="m")
    assert (summary["learned"], summary["repeated_records"]) == (n_labels(exported(records, 1000)) + 200, 300)


def test_without_an_id_new_labels_are_refused_and_promised_ones_go_on(records, write):
    options = LATE | {"ignore": ["order_id"]}
    replay(write("a.csv", exported(records, 1000)), model="m", **options)
    with pytest.raises(InputError, match=r"filled in.*--id"):
        replay(write("a.csv", exported(records, 1100)), model="m")
    assert load("m").model.encoder.records == 1000
    replay(write("b.csv", records[:1000]), model="promised", **options)
    assert replay(write("b.jsonl", records[:1100]), model="promised")["learned"] == 1100


def test_labels_that_stop_for_longer_than_the_wait_are_news(records, write, caplog):
    replay(write("a.csv", records[:1000] + [each | {"y": None, "known": None} for each in records[1000:]]), **LATE)
    assert "labels have stopped" in caplog.text and "default label" not in caplog.text
