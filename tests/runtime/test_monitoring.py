from streamboost.runtime.monitoring import Monitor


def test_changes_of_schema_are_exported(make_records, follow):
    records = make_records(1500)
    records[-1]["new"] = 1.0
    monitor = Monitor()
    monitor.figures, _ = follow(records)
    values = {sample.name: sample.value for metric in monitor.collect() for sample in metric.samples}
    assert values["streamboost_schema_changes_total"] == 1
