"""What topics make of messages that do not fit the model, and of its formats."""

from datetime import date, timedelta

import streamboost
from tests.kafka.helpers import read_json, write_lines

DAYS = [date(2024, 1, 1) + timedelta(row * 37 % 360) for row in range(1500)]
RECORDS = [{"id": row, "day": f"{day:%d/%m/%Y}", "fraud": int(day.month > 6)} for row, day in enumerate(DAYS)]
OCTOBER, FEBRUARY = {"day": "02/10/2024"}, {"day": "10/02/2024"}
MISFITS = [{"payment": OCTOBER}, {"day": ["02/10/2024"]}, {"DAY": "02/10/2024"}]


def test_a_worker_and_a_learner_read_a_files_dates_and_set_aside_other_shapes(broker, learn, tmp_path):
    model, topic = tmp_path / "model", broker.topic()
    streamboost.replay(write_lines(tmp_path / "history.jsonl", RECORDS), target="fraud", id="id", model=model)
    streamboost.load(model).frozen().save(tmp_path / "frozen")
    broker.send(topic, [OCTOBER, FEBRUARY] * 50 + MISFITS)

    scored, learned = broker.topic(), broker.topic()
    options = {"bootstrap_servers": broker.address, "until_end": True, "start": "earliest"}
    summary = streamboost.score(topic, model=tmp_path / "frozen", predictions_topic=scored, **options)
    assert (
        summary["set_aside"] == learn(topic, predictions_topic=learned, start="earliest")["set_aside"] == len(MISFITS)
    )
    for predictions in (scored, learned):
        assert [each["prediction"] for each in read_json(broker, predictions)] == [1, 0] * 50
