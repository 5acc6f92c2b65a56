import json
import math
import threading

import pytest
from kafka import OffsetAndMetadata

import streamboost
from scenarios.payments import payments
from streamboost.errors import InputError, OptionError
from streamboost.kafka.decoding import MessageDecoder
from streamboost.kafka.topic_source import TopicSource
from tests.kafka.helpers import NOON, essence, read_json, write_lines


def split(records, delay_ms=30_000, only_positives=False):
    """Payments a second apart without their labels, and the labels with the times at which they come."""
    times = [NOON + 1000 * number for number in range(len(records))]
    features = [{name: value for name, value in record.items() if name != "fraud"} for record in records]
    sent = [(each, at) for each, at in zip(records, times, strict=True) if each["fraud"] or not only_positives]
    labels = [{"id": record["id"], "fraud": record["fraud"], "leak": record["fraud"]} for record, _ in sent]
    return (features, times), (labels, [at + delay_ms for _, at in sent])


def two_topics(broker, records, **how):
    topics = broker.topic(3), broker.topic(2)
    for topic, (values, times) in zip(topics, split(records, **how), strict=True):
        broker.send(topic, values, times=times)
    return topics


def test_predictions_name_their_record_and_model_and_match_test_then_train(broker, learn):
    topic, output, records = broker.topic(), broker.topic(2), payments(3000)
    del records[2500]["fraud"]
    broker.send(topic, records, keys=[b"\xff" + record["id"].encode() for record in records])
    summary = learn(topic, predictions_topic=output)
    assert (summary["records"], summary["learned"]) == (3000, 2999)
    messages = sorted(broker.read(output), key=lambda message: json.loads(message.value)["source_offset"])
    model = streamboost.StreamBoostClassifier()
    for offset, (message, record) in enumerate(zip(messages, records, strict=True)):
        prediction, name, label = json.loads(message.value), record.pop("id"), record.pop("fraud", None)
        assert (message.key, prediction["id"]) == (b"\xff" + name.encode(), name)
        assert [prediction[f"source_{each}"] for each in ("topic", "partition", "offset")] == [topic, 0, offset]
        assert prediction["model_version"].startswith(summary["version"].partition("-")[0])
        assert prediction["prediction"] == model.predict_one(record)
        assert (prediction.get("proba_1") or 0) == model.predict_proba_one(record).get(1, 0)
        if label is not None:
            model.learn_one(record, label)


def test_predictions_carry_their_reasons_while_labels_come_late(broker, learn):
    (topic, labels), output = two_topics(broker, records := payments(1500)), broker.topic()
    learn(topic, labels_topic=labels, predictions_topic=output, reasons=1)
    by_id = {each["id"]: each for each in (json.loads(message.value) for message in broker.read(output))}
    first, last = by_id[records[0]["id"]], by_id[records[-1]["id"]]
    assert first.get("reason_1") is None  # there were no trees yet
    assert last["reason_1"] in records[-1].keys() - {"id", "fraud"}
    assert last["contribution_1"] != 0


def test_awkward_values_give_the_same_model_as_dicts(broker, learn, tmp_path):
    records = payments(4000)
    for n, record in enumerate(records):
        del record["id"]
        record["amount"] = [record["amount"], None, math.nan, math.inf, 1e300, "3.5", "NA"][max(0, n % 40 - 33)]
        record["country"] = ["NA", "DE", "<script>", "=cmd()", "ü\u2028"][n % 5]
        record["device"] = {"os": {"name": f"os{n % 3}"}, "rooted": n % 7 == 0}
        record["when"] = f"2024-03-{1 + n % 28:02}T{n % 24:02}:00:00"
        record["epoch"] = NOON + n
        if n % 11 == 0:
            del record["hour"]
        if n > 2000:
            record["late"] = n % 13
    labels = [record.pop("fraud") for record in records]
    topic = broker.topic()
    spelled = [[int, float, str][n % 3](label) if n > 500 else label for n, label in enumerate(labels)]
    broker.send(topic, [record | {"fraud": label} for record, label in zip(records, spelled, strict=True)])
    summary = learn(topic, id=None)
    model = streamboost.StreamBoostClassifier()
    for record, label in zip(records, labels, strict=True):
        model.learn_one(record, label)
    model.save(tmp_path / "from dicts")
    assert summary["set_aside"] == 0 and summary["trees"] > 0
    assert essence(tmp_path / "model") == essence(tmp_path / "from dicts")


def test_postcodes_that_turn_to_text_are_soon_learned_again(broker, learn):
    topic = broker.topic()
    broker.send(topic, [each | {"postcode": 10115 if n < 1000 else "SW1A"} for n, each in enumerate(payments(2000))])
    assert learn(topic)["learned"] > 1950


def test_a_backlog_of_late_labels_joins_like_its_backtest(broker, learn, tmp_path):
    records = payments(4000)
    topic, labels = two_topics(broker, records, delay_ms=30_500)
    summary = learn(topic, labels_topic=labels, label_wait=60)
    assert (summary["learned"], summary["expired"], summary["unmatched_labels"]) == (4000, 0, 0)
    timed = [record | {"at": NOON / 1000 + n, "known": NOON / 1000 + n + 30.5} for n, record in enumerate(records)]
    roles = {"target": "fraud", "id": "id", "time": "at", "label_time": "known", "ignore": ["at"]}
    streamboost.replay(write_lines(tmp_path / "p.jsonl", timed), model=tmp_path / "backtest", label_wait=60, **roles)
    assert essence(tmp_path / "model") == essence(tmp_path / "backtest")


def test_history_on_topics_equals_that_of_a_backtest_across_a_restart(broker, learn, tmp_path):
    records = [each | {"at": NOON / 1000 + n, "card": n * n % 97} for n, each in enumerate(payments(3000))]
    options = {"time": "at", "entities": ["card"], "label_wait": 60}
    topic, labels = two_topics(broker, records, delay_ms=30_500)
    stop = threading.Event()
    learn(topic, labels_topic=labels, stop=stop, watch=lambda run: run.figures()["records"] and stop.set(), **options)
    assert learn(topic, labels_topic=labels)["learned"] == 3000
    file = write_lines(tmp_path / "p.jsonl", [each | {"known": each["at"] + 30.5} for each in records])
    streamboost.replay(file, model=tmp_path / "backtest", target="fraud", id="id", label_time="known", **options)
    assert essence(tmp_path / "model") == essence(tmp_path / "backtest")


def test_a_backlog_in_which_one_partition_has_no_timestamps_loses_no_positive(broker, learn):
    records, (topic, labels) = payments(6000), (broker.topic(2), broker.topic())
    times, frauds = [NOON + 60_000 * n for n in range(6000)], [n for n, each in enumerate(records) if each["fraud"]]
    features = [{name: value for name, value in each.items() if name != "fraud"} for each in records]
    broker.send(topic, features, times=[-1 if n % 2 else at for n, at in enumerate(times)], partitions=[0, 1] * 3000)
    reports = [{"id": records[n]["id"], "fraud": 1} for n in frauds]
    broker.send(labels, reports, times=[times[n] + 300_000 for n in frauds])
    first = learn(topic, labels_topic=labels, label_wait=3600, default_label=0)
    later = [{"id": f"later {n}", "amount": 1} for n in range(400)]
    broker.send(topic, later, times=[times[-1] + 60_000 * n for n in range(400)], partitions=[0] * 400)
    last = learn(topic, labels_topic=labels)
    assert first["overdue_labels"] == last["unmatched_labels"] == 0 and last["joined"] == len(frauds) > 50


def test_labels_may_come_first_and_wait_through_a_restart(broker, learn):
    topic, labels = broker.topic(), broker.topic()
    (features, times), (answers, _) = split(payments(600))
    broker.send(topic, features[:200], times=times[:200])
    broker.send(labels, answers[100:400], times=times[100:400])
    assert learn(topic, labels_topic=labels)["learned"] == 100
    broker.send(topic, features[200:], times=times[200:])
    broker.send(labels, answers, times=[times[-1]] * 600)
    summary = learn(topic, labels_topic=labels)
    assert (summary["learned"], summary["repeated_labels"], summary["waiting"]) == (600, 300, 0)


def test_only_positives_stop_the_run_until_it_has_a_default_label(broker, learn, tmp_path):
    records = payments(3000)
    topic, labels = two_topics(broker, records, only_positives=True)
    with pytest.raises(InputError, match="--default-label"):
        learn(topic, labels_topic=labels, label_wait=60, checkpoint_seconds=3600)
    summary = learn(topic, labels_topic=labels, label_wait=60, default_label=0, model=tmp_path / "second")
    assert summary["learned"] + summary["waiting"] == 3000 and summary["waiting"] <= 61
    assert summary["joined"] == sum(record["fraud"] for record in records[: summary["learned"]])


BAD = [b"{not json", b"[1, 2]", b"", b"\xff\xfe", b'{"id": "x", "amount": "oops", "fraud": 0}']


def test_bad_messages_go_to_a_topic_with_their_bytes_place_and_reason(broker, learn):
    topic, dead, records = broker.topic(), broker.topic(), payments(400)
    broker.send(topic, [*records[:300], *BAD, None, *records[300:]], keys=[b"key"] * 406)
    summary = learn(topic, dead_letter_topic=dead)
    assert (summary["learned"], summary["set_aside"]) == (400, len(BAD))
    letters = broker.read(dead)
    assert [letter.value for letter in letters] == BAD
    headers = dict(letters[-1].headers)
    assert headers["place"].decode() == f"{topic} partition 0 offset 304" and b"oops" in headers["reason"]


def test_bad_messages_go_beside_the_model_and_a_mostly_bad_stream_stops(broker, learn, tmp_path):
    topic = broker.topic()
    broker.send(topic, [*payments(100), BAD[0]])
    learn(topic)
    assert json.loads((tmp_path / "model.dead-letters.jsonl").read_text())["data"] == "{not json"
    broker.send(topic, [BAD[0]] * 300)
    with pytest.raises(InputError, match="could not be used"):
        learn(topic)


def test_records_that_share_no_fields_are_split_and_each_part_has_its_own_offsets(broker, cluster):
    topic = broker.topic()
    broker.send(topic, [{f"field {n} {k}": 1 for k in range(20)} for n in range(1000)])
    batches = list(TopicSource(cluster, [topic], MessageDecoder(None, 2**20), until_end=True).read({}))
    assert max(batch.size * len(batch.columns) for batch in batches) <= 2**22
    done = 0
    for batch in batches:
        done += batch.size
        assert batch.position["kafka"][topic]["offsets"] == [done]
    assert done == 1000


def test_lag_monitors_see_the_checkpoint_s_offsets_and_a_restart_ignores_them(broker, learn):
    topic = broker.topic(2)
    broker.send(topic, payments(300), partitions=[0, 0, 1] * 100)
    learn(topic, group=topic)
    first, second = sorted(broker.partitions(topic))
    committed = broker.admin.list_group_offsets(topic)[topic]
    assert (committed[first].offset, committed[second].offset) == (200, 100)
    broker.admin.alter_group_offsets(topic, {first: OffsetAndMetadata(0, "", -1)})
    assert learn(topic, group=topic)["new_records"] == 0


def test_a_model_from_files_must_be_told_where_to_start(broker, learn, tmp_path):
    topic, records = broker.topic(), payments(500)
    streamboost.replay(write_lines(tmp_path / "p.jsonl", records), target="fraud", id="id", model=tmp_path / "model")
    broker.send(topic, records)
    with pytest.raises(OptionError, match="--start"):
        learn(topic)
    assert learn(topic, start="latest")["learned"] == 500
    broker.send(topic, records[:7])
    assert learn(topic)["learned"] == 507


def test_a_crash_right_after_starting_at_the_latest_loses_nothing(broker, learn, tmp_path):
    topic, records = broker.topic(), payments(30)
    history = write_lines(tmp_path / "p.jsonl", records[:10])
    streamboost.replay(history, target="fraud", id="id", model=tmp_path / "model")
    broker.send(topic, records[:10])

    def crash(run):
        raise RuntimeError("crash")

    with pytest.raises(RuntimeError, match="crash"):
        learn(topic, start="latest", watch=crash)
    broker.send(topic, records[10:])
    assert learn(topic, start="latest")["learned"] == 30


def test_a_rollback_that_skips_a_bad_period_equals_a_run_that_never_saw_it(broker, learn, tmp_path):
    topic, clean, records = broker.topic(), broker.topic(), payments(3000)
    times = [NOON + 1000 * number for number in range(3000)]
    broker.send(topic, records[:800], times=times[:800])
    learn(topic)
    older = (tmp_path / "model").read_bytes()
    spoiled = [record | {"fraud": 1} for record in records[1200:1800]]
    broker.send(topic, records[800:1200] + spoiled + records[1800:], times=times[800:])
    learn(topic)
    (tmp_path / "model").write_bytes(older)
    assert learn(topic, skip="2023-11-15T12:20/2023-11-15T12:30")["skipped"] == 600
    broker.send(clean, records[:1200] + records[1800:])
    learn(clean, model=tmp_path / "clean")
    assert essence(tmp_path / "model") == essence(tmp_path / "clean")


def test_max_lag_bounds_the_lag_and_counts_what_is_skipped(broker, learn):
    topic, records, lags = broker.topic(2), payments(2000), []
    broker.send(topic, records * 5)

    summary = learn(topic, max_lag=1000, watch=lambda learner: lags.append(learner.figures()["lag"]))
    assert lags[0] == 10_000 and max(lags[1:]) <= 1000
    assert summary["learned"] > 0 and summary["learned"] + summary["skipped"] == 10_000


def test_sampling_never_skips_a_label_that_a_default_would_replace(broker, learn):
    records = payments(4000)
    topic, labels = two_topics(broker, records, only_positives=True)
    summary = learn(topic, labels_topic=labels, default_label=0, label_wait=60, max_lag=1000)
    assert summary["skipped"] > 3000 and summary["joined"]
    assert summary["records"] + summary["skipped"] == 4000


def test_produce_sends_a_file_that_teaches_what_replay_does(broker, launch, learn, tmp_path):
    rows = [
        f"{each['id']};{each['amount']:.2f};{each['merchant']};{each['fraud']};{NOON + n}"
        for n, each in enumerate(payments(2000))
    ]
    (path := tmp_path / "p.csv").write_text("\n".join(["id;amount;merchant;fraud;at", *rows]).replace(".", ","))
    topic = f"made-by-produce-{tmp_path.name[-8:]}"
    assert launch("produce", path, topic, "--key", "id", "--time", "at", "--rate", 20_000).result()["records"] == 2000
    assert [(message.key, message.timestamp) for message in broker.read(topic)[:2]] == [
        (b"p0", NOON),
        (b"p1", NOON + 1),
    ]
    assert len(read_json(broker, topic)) == 2000
    learn(topic, ignore=["at"])
    streamboost.replay(path, target="fraud", id="id", ignore=["at"], model=tmp_path / "replayed")
    assert essence(tmp_path / "model") == essence(tmp_path / "replayed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictions_topic": "in"}, "--predictions-topic in is also an input"),
        ({"model": None}, "--model"),
        ({"max_lag": 10, "predictions_topic": "out"}, "streamboost score"),
        ({"metrics_address": "port"}, "cannot serve metrics"),
    ],
)
def test_options_that_cannot_work_are_refused(learn, options, message):
    with pytest.raises(OptionError, match=message):
        learn("in", **options)


@pytest.mark.parametrize("placeholder", [0, -1])
def test_a_placeholder_does_not_choose_the_task(broker, learn, placeholder):
    topic, reports = broker.topic(), broker.topic()
    broker.send(topic, [{"id": n, "x": n % 2, "fraud": placeholder} for n in range(1200)], times=[NOON] * 1200)
    broker.send(reports, [{"id": n, "fraud": 2.5 + n % 2} for n in range(1200)], times=[NOON + 1] * 1200)
    summary = learn(topic, labels_topic=reports)
    assert (summary["task"], summary["learned"]) == ("regression", 1200)


def test_the_labels_topic_is_remembered_across_a_replay(broker, learn, tmp_path):
    records, topics = payments(2000), (broker.topic(), broker.topic())
    (features, times), (labels, label_times) = split(records)
    broker.send(topics[0], features[:1000], times=times[:1000])
    broker.send(topics[1], labels[:1000], times=label_times[:1000])
    learn(topics[0], labels_topic=topics[1])
    extra = [each | {"id": f"extra{n}"} for n, each in enumerate(records[:50])]
    streamboost.replay(write_lines(tmp_path / "extra.jsonl", extra), model=tmp_path / "model")
    broker.send(topics[0], features[1000:], times=times[1000:])
    broker.send(topics[1], labels[1000:], times=label_times[1000:])
    assert learn(topics[0])["learned"] == 2050


def test_a_backtest_with_a_default_label_is_not_continued_without_its_labels(broker, learn, tmp_path):
    timed = [each | {"at": n, "known": n + 5 if each["fraud"] else None} for n, each in enumerate(payments(1000))]
    late = {"time": "at", "label_time": "known", "label_wait": 10, "default_label": 0}
    history = write_lines(tmp_path / "p.jsonl", timed)
    before = streamboost.replay(history, target="fraud", id="id", model=tmp_path / "model", **late)["learned"]
    broker.send(topic := broker.topic(), payments(300))
    with pytest.raises(OptionError, match="--labels-topic"):
        learn(topic, start="earliest")
    assert learn(topic, start="earliest", labels_topic="")["learned"] == before + 300


def test_a_backtested_model_that_is_stopped_before_its_first_message_is_still_published(broker, learn, tmp_path):
    path = write_lines(tmp_path / "past.jsonl", payments(200))
    streamboost.replay(path, target="fraud", ignore=["id"], model=tmp_path / "model")
    (stop := threading.Event()).set()
    summary = learn(broker.topic(), start="earliest", publish=tmp_path / "frozen", until_end=False, stop=stop)
    assert streamboost.load(tmp_path / "frozen").version == summary["version"]


def test_the_start_is_saved_though_the_first_messages_wait_for_a_new_class(broker, learn, tmp_path):
    records = payments(1200)
    streamboost.replay(write_lines(tmp_path / "past.jsonl", records), target="fraud", ignore=["id"], model="model")
    broker.send(topic := broker.topic(), [each | {"fraud": "unsure"} for each in records[:20]])
    saved, stop = [], threading.Event()

    def note_checkpoint(learner):
        learner.run.saver.wait()
        if not learner.has_start_to_save:
            saved.append(streamboost.inspect("model")["positions"]["topics"])
            stop.set()

    learn(topic, start="earliest", watch=note_checkpoint, until_end=False, stop=stop)
    assert saved == [{topic: [20]}]
