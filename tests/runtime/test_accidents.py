"""Wrong times, outages and backfills, against the truth that a stream was made from."""

import math
import random

import numpy as np
import pytest

from streamboost import load, replay
from streamboost.engine import HOLD, LEARN, RELEASE
from streamboost.errors import InputError, OptionError
from streamboost.runtime.join import Join, JoinRules

START, HOUR, DAY = 1_700_000_000, 3600, 86_400
LATE = {"target": "y", "time": "at", "label_time": "known", "label_wait": 600, "default_label": 0}


class Story:
    """Records at their true `times`, of which `positives` are reported after `delays`. `stamps` are what they claim."""

    def __init__(self, size=8000, gap=10, rate=0.2, delay=300, wait=600, seed=0):
        self.random = random = np.random.default_rng(seed)
        self.times = START + random.exponential(gap, size).cumsum()
        self.stamps, self.positives, self.wait = self.times.copy(), random.random(size) < rate, wait
        self.delays = random.uniform(0.2, 1, size) * delay

    def play(self, default=0, resume_often=False):
        reports = [(self.times[n] + self.delays[n], 1, n) for n in np.flatnonzero(self.positives)]
        events = sorted([(time, 0, n) for n, time in enumerate(self.times)] + [r for r in reports if r[0] < math.inf])
        rules = JoinRules(self.wait, default=default, by_message=True)
        join, held, self.taught, self.alarms = Join(rules), {}, {}, []
        for time, is_label, n in [*events, (0, None, 0)]:
            if is_label is None:
                join.end()
            elif is_label:
                join.label(str(n), 1, None, float(time))
            else:
                join.record(n, str(n), float(self.stamps[n]))
                self.alarms += [n] * join.flow.announced
            for action, row, slot, label, _ in join.take_steps():
                if action == HOLD:
                    held[slot] = row
                elif action in (LEARN, RELEASE):
                    self.taught[row if action == LEARN else held.pop(slot)] = label
            if resume_often and n % 97 == 0:
                join = Join(rules, join.to_bytes())
        self.counts, self.wrong = join.counts, sum(label != self.positives[n] for n, label in self.taught.items())
        return self

    def lose(self, which, share=1.0):
        self.delays[which] = np.where(self.random.random(len(self.delays[which])) < share, np.inf, self.delays[which])
        return self


@pytest.mark.parametrize("first", [0, 1, 3000])
@pytest.mark.parametrize(("count", "stride"), [(1, 1), (3, 1), (60, 1), (300, 7)])
@pytest.mark.parametrize("error", [HOUR, 30 * DAY, 1e12, -DAY, -START, "ladder"])
def test_wrong_times_teach_nothing_wrong_and_stop_nothing(first, count, stride, error):
    story = Story(6000)
    story.stamps[first : first + count * stride : stride] += (
        500 * np.arange(1, count + 1) if error == "ladder" else error
    )
    story.play()
    assert story.wrong <= 10 * (first < 2) and len(story.taught) > 5700 and not story.alarms


def test_a_clock_that_many_records_have_moved_comes_back():
    story = Story()
    story.stamps[3000:3500] += 30 * DAY
    story.play()
    assert story.wrong < 10 and set(range(4000, 7800)) <= story.taught.keys()


@pytest.mark.parametrize("per_time", [1, 20, 500])
def test_weekends_pass(per_time):
    story = Story()
    story.times = story.times[np.arange(8000) // per_time * per_time] + 2 * DAY * (np.arange(8000) // 2000)
    story.stamps = story.times
    story.play()
    assert not story.wrong and set(range(7300)) <= story.taught.keys() and not story.counts.stray_times


@pytest.mark.parametrize(("rate", "wait"), [(0.2, 600), (0.02, 600), (0.02, 20_000), (0.9, 20_000)])
@pytest.mark.parametrize("share", [1, 0.9])
def test_lost_labels_are_not_negatives_and_learning_goes_on_after_them(rate, wait, share):
    story = Story(30_000, rate=rate, wait=wait).lose(slice(10_000, 20_000), share).play()
    assert story.wrong <= 12
    assert 10_000 < story.alarms[0] < 13_000 and 20_000 <= story.alarms[-1] < 21_500
    assert sum(n not in story.taught for n in [*range(10_000), *range(20_000, 27_000)]) < 3 * 24 / rate


@pytest.mark.parametrize("wait", [600, 20_000])
def test_a_stalled_topic_that_catches_up_loses_nothing(wait):
    story = Story(12_000, wait=wait)
    stalled, back = slice(3000, 6000), story.times[6000]
    story.delays[stalled] = np.maximum(back + np.arange(3000) / 10 - story.times[stalled], story.delays[stalled])
    story.play()
    assert story.alarms and story.wrong <= 3 and set(range(9000)) <= story.taught.keys()


def test_reports_that_are_lost_over_a_weekend_are_not_negatives():
    story = Story(delay=10_000, wait=12_000)
    story.times[4000:] += 2 * DAY
    story.stamps = story.times
    story.delays[:4000] = np.where(story.times + story.delays > story.times[3999], np.inf, story.delays)[:4000]
    lost = (np.isinf(story.delays) & story.positives).sum()
    assert lost > 100 and story.play().wrong < lost / 2


def test_labels_that_never_began_are_not_negatives():
    story = Story().lose(slice(3000)).play()
    assert not story.wrong and story.alarms[0] < 600 and set(range(3300, 7800)) <= story.taught.keys()


def honest(kind):
    story = Story(20_000, rate=0.05)
    if kind == "rare":
        story = Story(60_000, rate=0.001)
    elif kind == "halved":
        story.positives[8000:] &= story.random.random(12_000) < 0.5
    elif kind == "wave":
        story.positives[4000:5500] = story.random.random(1500) < 0.7
    elif kind == "clustered":
        story.positives = np.repeat(story.positives[:2000], 10)
    elif kind == "surge":
        story = Story(40_000, rate=0.05, delay=DAY, wait=DAY)
        gaps = np.where((np.arange(40_000) // 10_000) == 2, 2, 40)
        story.stamps = story.times = START + gaps.cumsum()
        story.delays[:] = 0.9 * DAY
    elif kind == "nightly":
        story = Story(40_000, gap=20, rate=0.05, wait=2 * DAY)
        story.delays = DAY - story.times % DAY
    return story


@pytest.mark.parametrize("kind", ["steady", "rare", "halved", "wave", "clustered", "surge", "nightly"])
def test_an_honest_flow_of_labels_is_learned_whole(kind):
    story = honest(kind).play()
    due = np.flatnonzero(story.times < story.times[-1] - 1.2 * story.wait)[
        : -5000 if kind in ("rare", "clustered") else -200
    ]
    assert not story.wrong and sum(n not in story.taught for n in due) <= {
        "halved": 600,
        "rare": 3000,
        "clustered": 600,
    }.get(kind, 0)
    assert kind in ("rare", "nightly") or max(story.alarms, default=0) < 2000  # the first label may be slow
    assert kind != "nightly" or max(story.alarms, default=0) < 20_000


def test_a_low_rate_that_lasts_becomes_the_usual_one():
    story = Story(20_000, gap=600, delay=DAY, wait=2 * DAY)
    story.positives[5000:] &= story.random.random(15_000) < 0.15
    story.play()
    assert 30 * 144 < len(story.alarms) + 600 < 50 * 144 and set(range(12_000, 19_000)) <= story.taught.keys()


def test_restarts_change_nothing_in_an_accident():
    stories = [Story().lose(slice(3000, 5000)) for _ in range(2)]
    for story in stories:
        story.stamps[1000:1020] += DAY
    assert list(stories[0].play().taught.items()) == list(stories[1].play(resume_often=True).taught.items())


def payments(size, gap=10, delay=300, seed=0):
    draw = random.Random(seed)
    rows = [{"id": n, "at": START + gap * n, "amount": draw.uniform(0, 100)} for n in range(size)]
    return [row | ({"y": 1, "known": row["at"] + delay} if row["amount"] > 80 else {}) for row in rows]


def as_backfill(rows, order):
    records = [{name: row[name] for name in ("id", "at", "amount")} for row in rows]
    labels = [{"label message": True, "id": row["id"], "y": row["y"], "@": math.nan} for row in rows if "y" in row]
    if order == "shuffled":
        random.Random(0).shuffle(labels)
    return labels + records if order == "labels first" else records + labels


@pytest.mark.parametrize("order", ["in order", "shuffled", "labels first"])
@pytest.mark.parametrize("default", [0, None])
def test_a_backfill_joins(follow, order, default):
    rows = [row if default == 0 else {"y": 0} | row for row in payments(3000)]
    options = {"id": "id", "time": "at", "label_wait": 600, "default_label": default, "task": "classification"}
    summary, model = follow(as_backfill(rows, order), **options)
    assert summary["learned"] > 2900 and not summary["overdue_labels"] and not summary["unmatched_labels"]
    assert model.predict_one({"amount": 85}) == 1 and model.predict_one({"amount": 75}) == 0


@pytest.mark.parametrize("fields", [["at"], ["at", "known"]])
def test_a_record_from_the_future_lets_a_backtest_see_no_label_early(write, read_csv, fields):
    rows = [{"y": 0, "known": row["at"] + 3000} | row for row in payments(1500, delay=3000)]
    late = {"target": "y", "time": "at", "label_time": "known"}
    rows[200] |= {name: rows[200][name] + 30 * DAY for name in fields}
    assert replay(write("a.jsonl", rows), predictions="out.csv", **late)["learned"] == 1500
    assert [bool(row["prediction"]) for row in read_csv("out.csv")].index(True) == 300


@pytest.mark.parametrize("default", [0, None])
def test_a_backtest_waits_as_long_as_its_labels_take(write, default):
    rows = payments(4000, gap=600, delay=7 * DAY)
    rows = rows if default == 0 else [{"y": 0, "known": row["at"] + 9 * DAY} | row for row in rows]
    for row in [row for row in rows if row.get("y")][5:500:100]:
        row["known"] = "9999-12-31"
    summary = replay(write("a.jsonl", rows), **LATE | {"label_wait": None, "default_label": default}, model="m")
    assert summary["learned"] > 3900 and not summary["overdue_labels"]
    assert load("m").predict_one({"amount": 90}) == 1


@pytest.mark.parametrize("wait", ["10m", "600s", "0.5h", " 10 Minutes", 600, "600"])
def test_a_wait_may_have_a_unit(write, wait):
    rows = payments(1000, delay=590)
    assert not replay(write("a.jsonl", rows), **LATE | {"label_wait": wait})["overdue_labels"]
    with pytest.raises(InputError, match=r"nothing was learned.*after --label-wait"):
        replay("a.jsonl", **LATE | {"label_wait": "9m"})


@pytest.mark.parametrize("wait", ["7 moons", "-1d", "d", "5ms", "nan", 0])
def test_what_is_no_duration_is_refused(wait):
    with pytest.raises(OptionError, match="label_wait must be a duration"):
        replay("a.jsonl", **LATE | {"label_wait": wait})


def interleaved(rows, placeholder=None):
    own = (lambda row: {}) if placeholder is None else (lambda row: {"y": placeholder(row)})
    events = [{"@": row["at"], "id": row["id"], "amount": row["amount"]} | own(row) for row in rows]
    events += [
        {"@": row["known"] + 0.5, "label message": True, "id": row["id"], "y": row["y"]} for row in rows if "y" in row
    ]
    return sorted(events, key=lambda each: each["@"])


@pytest.mark.parametrize("default", [0, None])
@pytest.mark.parametrize("placeholder", [lambda row: 0, lambda row: "pending", lambda row: row["id"] % 2])
def test_a_placeholder_does_not_beat_the_real_label(follow, placeholder, default):
    rows = [row if default == 0 else {"y": 0, "known": row["at"] + 300} | row for row in payments(2000)]
    _, model = follow(interleaved(rows, placeholder), id="id", label_wait=600, default_label=default)
    assert sorted(model.classes) == [0, 1] and model.predict_proba_one({"amount": 95})[1] > 0.9


def test_records_that_bring_true_labels_are_learned_at_once(follow):
    events = interleaved(payments(500), lambda row: row.get("y", 0))
    summary, _ = follow(
        [each for each in events if "amount" in each] + [{"label message": True, "id": "x", "y": 1}],
        id="id",
    )
    assert summary["learned"] == 500


@pytest.mark.parametrize("in_a_file", [True, False])
@pytest.mark.parametrize("strays", [0, 50])
def test_only_positives_are_noticed_after_a_long_honest_start(write, follow, in_a_file, strays):
    rows = payments(6000)
    honest_rows = [*range(2000), *range(2000, 6000, 4000 // strays if strays else 4000)][: 2000 + strays // 5]
    for n in honest_rows:
        rows[n] = {"y": 0, "known": rows[n]["at"] + 300} | rows[n]
    with pytest.raises(InputError, match=r"labels are 1.*--default-label"):
        if in_a_file:
            replay(write("a.jsonl", rows), **LATE | {"default_label": None})
        else:
            follow(interleaved(rows), id="id", label_wait=600)


def test_positives_that_merely_come_first_stop_nothing(write, follow):
    rows = [{"y": 0, "known": row["at"] + 20_000} | row for row in payments(4000, delay=30)]
    assert replay(write("a.jsonl", rows), target="y", time="at", label_time="known")["learned"] == 4000
    summary, _ = follow(interleaved(rows), id="id", label_wait=30_000)
    assert summary["joined"] + summary["waiting"] == 4000 and summary["learned"] > 3600


def test_waiting_records_fit_in_memory_although_classes_come_later(follow, learned_state):
    records = [{"@": n, "id": n, "x": n % 60} for n in range(6000)]
    labels = [{"@": n + 3000.5, "label message": True, "id": n, "y": f"c{n % 60}"} for n in range(6000)]
    events = sorted(records + labels, key=lambda each: each["@"])
    options = {"id": "id", "memory_mb": 8, "task": "classification", "effort": 0.25}
    summary, model = follow(events, 5000, **options)
    assert sum(array.nbytes for name, array in model.engine.to_arrays().items() if "waiting" in name) < 8 << 20
    assert summary["crowded_out"] and summary["learned"] > 600 and model.predict_one({"x": 7}) == "c7"
    assert follow(events, 70, **options)[0]["log_loss"] == summary["log_loss"]
