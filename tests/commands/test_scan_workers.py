import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

from streamboost import scan
from streamboost.commands.scan_workers import PieceSampler
from streamboost.commands.thresholds import Thresholds
from streamboost.errors import InputError, OptionError
from streamboost.sources.files import FileSource

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def make_table(size, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(6, size)).round(3)
    y = X[0] + X[1] * X[2] + random.logistic(size=size) > 0
    return pa.table({f"x{n}": column for n, column in enumerate(X)} | {"y": y.astype(int)})


def log_loss(model, table):
    probabilities = model.predict_proba_many(table.drop_columns("y"))
    return -np.log(np.where(table["y"].to_numpy() == 1, probabilities[1], probabilities[0])).mean()


def test_files_of_one_class_each_give_the_loss_of_one_process(client):
    table, options = make_table(400_000, 0).sort_by("y"), {"target": "y", "memory_mb": 8}
    for number in range(3):
        pyarrow.csv.write_csv(table.slice(number * 50_000, 50_000), f"part{number}.csv")
    pq.write_table(table.slice(150_000), "part3.parquet", row_group_size=50_000)
    with Path("part0.csv").open("a") as file:
        file.write("1,2,3,4,5,6,7,8,9\n")

    spread = scan("part*", client=client.scheduler.address, dead_letters="bad.jsonl", **options)
    alone, fresh = scan("part*", **options), make_table(50_000, 1)
    assert log_loss(spread, fresh) < 1.01 * log_loss(alone, fresh)
    assert (spread.scan_summary["records"], spread.scan_summary["set_aside"]) == (400_001, 1)
    assert spread.scan_summary["learned"] < 350_000  # the rest never left the workers
    assert "part0.csv line 50002" in Path("bad.jsonl").read_text()


def test_a_lost_worker_changes_nothing(client, tmp_path, learned_state):
    pq.write_table(make_table(6000, 0), "a.parquet", row_group_size=1000)
    doomed = tmp_path / "doomed"
    doomed.touch()

    def die_once(record):
        if record["x0"] > 3:
            try:
                doomed.unlink()
            except FileNotFoundError:
                return record
            os._exit(1)
        return record

    broken = scan("a.parquet", target="y", client=client, transform=die_once)
    assert not doomed.exists()
    assert learned_state(broken) == learned_state(scan("a.parquet", target="y", client=client))


def test_headers_that_differ_in_case_name_the_same_fields(client):
    table = make_table(2000, 0)
    pyarrow.csv.write_csv(table[:1000], "a.csv")
    pyarrow.csv.write_csv(table[1000:].rename_columns([name.upper() for name in table.column_names]), "b.csv")
    model = scan(["a.csv", "b.csv"], target="y", client=client)
    assert (list(model.model.encoder.schema.fields), model.scan_summary["learned"]) == (table.column_names[:-1], 2000)


def test_a_worker_keeps_a_bounded_sample_of_lowest_priority():
    pq.write_table(make_table(20_000, 0), "a.parquet")
    sampler = PieceSampler(5, lambda n_features: 1000, None, ["y"], 0.5)
    sample = sampler(FileSource("a.parquet", batch_rows=500), 3, Thresholds("y", {}, 0.9))
    numbers = np.concatenate([part.numbers for part in sample.parts])
    lowest = np.random.default_rng([5, 3]).random(20_000).argsort()[: len(numbers)] + 1
    assert 1000 <= len(numbers) <= 1250
    assert sorted(numbers) == sorted(lowest)


def test_mostly_bad_values_stop_the_scan_though_few_are_sampled(client):
    weights = np.where(np.arange(400_000) % 5 < 2, 1, -1)
    pq.write_table(make_table(400_000, 0).append_column("w", [weights]), "a.parquet")
    with pytest.raises(InputError, match=r"could not be used.*a\.parquet row group 0 record \d+: a weight"):
        scan("a.parquet", target="y", weight="w", client=client, memory_mb=8)


def test_workers_cannot_read_standard_input(client):
    with pytest.raises(OptionError, match="cannot read a pipe"):
        scan("-", target="y", client=client)


def test_a_malformed_address_is_a_plain_error():
    pq.write_table(make_table(10, 0), "a.parquet")
    with pytest.raises(OptionError, match="tcp://HOST:PORT"):
        scan("a.parquet", target="y", client="a:b:c")


@pytest.mark.parametrize("blank", [0, 1])
def test_workers_sample_blanks_as_their_default_label(client, blank):
    table = make_table(150_000, 0).drop_columns("y")
    y = (table["x0"].to_numpy() > 2).astype(int)
    options = {"target": "y", "memory_mb": 8, "client": client}
    for name, labels in (("filled", pa.array(y)), ("blanks", pa.array(y, mask=y == blank))):
        pq.write_table(table.append_column("y", labels), f"{name}.parquet", row_group_size=25_000)
    filled, blanks = scan("filled.parquet", **options), scan("blanks.parquet", default_label=blank, **options)
    assert blanks.scan_summary["learned"] == filled.scan_summary["learned"] < 150_000
    assert blanks.scan_summary["log_loss"] == filled.scan_summary["log_loss"]


def test_a_field_that_is_spelled_like_the_target_does_not_decide_what_is_sampled():
    thresholds = Thresholds("y", {0: 0.01, 1: 1.0})
    assert thresholds.of_rows({"Y": [0, 0], "y": [0, 1]}).tolist() == [0.01, 1.0]
    assert thresholds.of_rows({"x": [0, 0], "Y": [0, 1]}).tolist() == [0.01, 1.0]
