import pytest

from streamboost.runtime.monitoring import Monitor, application


@pytest.fixture(autouse=True)
def every_report_counts(monkeypatch):
    monkeypatch.setattr("streamboost.runtime.monitoring.REPORT_SECONDS", 1e-9)


def exported(monitor, **figures):
    monitor.report(lambda: {"new_records": 0} | figures, None)
    samples = [sample for metric in monitor.collect() for sample in metric.samples]
    assert not any(sample.labels for sample in samples)
    return {sample.name.removeprefix("streamboost_"): sample.value for sample in samples}


def health(monitor):
    statuses = []
    [body] = application(monitor)({"PATH_INFO": "/health"}, lambda status, _: statuses.append(status[:3]))
    return statuses[0], body


def test_changes_of_schema_are_exported_apart_from_missing_fields(make_records, follow):
    records = make_records(1500)
    records[-1]["new"] = 1.0
    values = exported(Monitor(), **follow(records)[0] | {"fields_missing": 7})
    assert (values["schema_changes_total"], values["fields_missing_total"]) == (1, 7)


def test_the_counters_of_a_resumed_run_start_at_zero_and_never_fall():
    monitor = Monitor()
    monitor.is_resumed = True
    seen = [exported(monitor, learned=count, trees=count) for count in (5000, 5200, 5100, 5150)]
    assert [each["learned_total"] for each in seen] == [0, 200, 200, 250]
    assert [each["trees"] for each in seen] == [5000, 5200, 5100, 5150]


def test_each_recent_metric_has_a_name_of_its_own():
    values = exported(Monitor(), recent={"accuracy": 0.9, "log_loss": 0.3, "coverage": None})
    assert {name: values[name] for name in values if "recent" in name} == {
        "recent_accuracy": 0.9,
        "recent_log_loss": 0.3,
    }


def test_missing_labels_fail_the_health_check_until_they_return():
    monitor = Monitor()
    values = exported(monitor, labels_missing=1, untrusted=40, stray_times=2, trouble="labels have stopped")
    assert [values[name] for name in ("labels_missing", "untrusted_total", "stray_times_total")] == [1, 40, 2]
    assert health(monitor) == ("503", b"labels have stopped\n")
    assert exported(monitor, labels_missing=0, trouble=None)["labels_missing"] == 0
    assert health(monitor) == ("200", b"ok\n")
