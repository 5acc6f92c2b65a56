import pytest

from streamboost.errors import OptionError


def labelled(labels):
    return [{"x": n % 7, "y": label} for n, label in enumerate(labels)]


@pytest.mark.parametrize("batch_rows", [1, 1000])
@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["cat", "dog", "3"], "classification"),
        ([True, False], "classification"),
        (["TRUE", "false"], "classification"),
        ([0, 1.0, "1", None, "NA"], "classification"),
        ([0] * 60 + [3, 12.5], "regression"),
        (["oops", "1.5", "2.5", "7"], "regression"),
    ],
)
def test_the_first_labels_choose_the_task(follow, labels, task, batch_rows):
    assert follow(labelled(labels * 3), batch_rows)[0]["task"] == task


@pytest.mark.parametrize("labels", [[1, 2, 3], [-1, 1], [None]])
def test_what_is_ambiguous_asks_for_the_task(follow, labels):
    with pytest.raises(OptionError, match="--task"):
        follow(labelled(labels * 10))


@pytest.mark.parametrize(("first", "later"), [([0, 1], 2), ([0, 1], 0.5), (["a", "b"], 0.5)])
def test_a_later_label_against_the_guess_stops_until_the_task_is_given(follow, first, later):
    records = labelled([*first * 600, later])
    follow(records[:-1], model="m")
    with pytest.raises(OptionError, match=f"now one is {later}.*--task"):
        follow(records, model="m")
    assert follow(records, model="m", task="classification")[0]["learned"] == 1201


@pytest.mark.parametrize("batch_rows", [7, 1000])
def test_text_that_persists_in_a_guessed_regression_asks_for_the_task(follow, batch_rows):
    stray = labelled([*[0.5, 1.5] * 20, "oops"] * 40)
    assert follow(stray, batch_rows, model="m")[0]["set_aside"] == 40
    records = stray + labelled([2.5, "high", 1.5] * 30)
    with pytest.raises(OptionError, match=r"many are text, such as 'high'.*--task"):
        follow(records, batch_rows, model="m", checkpoint_seconds=3600)
    assert follow(records, batch_rows, model="m", task="regression")[0]["set_aside"] == 70


def test_a_loss_settles_the_task(follow):
    assert follow(labelled([1, 2, 3] * 10), loss="squared")[0]["task"] == "regression"


def test_labels_may_start_late(follow):
    summary, _ = follow([{"x": 1}] * 500 + labelled([0.5, 1.5]), batch_rows=10)
    assert (summary["task"], summary["records"], summary["learned"]) == ("regression", 502, 2)
