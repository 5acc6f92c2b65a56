import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import streamboost
from streamboost.cli import main
from streamboost.model.persistence import save_model

COMMAND = [sys.executable, "-m", "streamboost"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(streamboost.__file__).parent.parent))
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 2))
    rows = [f"{n},{a:.3f},{b:.3f},{'yes' if a > b else 'no'}" for n, (a, b) in enumerate(X)]
    Path("a.csv").write_text("\n".join(["id,a,b,y", *rows, ""]))


@pytest.fixture
def run(capsys):
    def run(line, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(line.split(" "))
        out, err = capsys.readouterr()
        assert stopped.value.code == code, err
        return out, err

    return run


def test_the_summary_stands_beside_the_baselines_and_states_the_delay(run):
    out, err = run("replay a.csv --target y --ignore id --delay 10")
    summary = json.loads(run("replay a.csv --target y --ignore id --delay 10 --json")[0])
    assert "task: classification" in err
    assert "labels 10 records late" in out
    for key, words in [
        ("accuracy", "streamboost"),
        ("majority_accuracy", "always the majority class"),
        ("last_label_accuracy", "repeating the last label"),
    ]:
        assert f"{summary[key]:.2%}  {words}" in out
    promised = "records learned set_aside proposals accepted trees seconds delay log_loss roc_auc average_precision"
    assert summary.keys() >= set(promised.split())


def test_a_regression_is_compared_with_the_mean(run):
    assert "always the mean" in run("replay a.csv --target a")[0]


def test_scan_then_predict(run):
    assert "reserved records" in run("scan a.csv --target y --id id --model m")[0]
    assert json.loads(run("scan a.csv --target y --id id --model m --force --json")[0])["accuracy"] > 0.9
    header, *rows = run("predict m a.csv --keep id,y")[0].splitlines()
    assert header == "id,y,prediction,proba_no,proba_yes"
    assert np.mean([row.split(",")[1] == row.split(",")[2] for row in rows]) > 0.95


def test_a_config_file_sets_any_option_and_flags_win(run):
    settings = 'files = ["a.csv"]\ntarget = "y"\nignore = ["id", "b"]\nblock-size = 50\nseed = 4\ntracker = false'
    Path("run.toml").write_text(settings + '\nmodel = "m"\njson = true')
    assert json.loads(run("replay --config run.toml --seed 5")[0])["records"] == 3000
    model = streamboost.load("m")
    assert (model.ignore, model.block_size, model.seed, model.tracker) == (["id", "b"], 50, 5, False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("replay a.csv", "--target"),
        ("replay b.csv --target y", "b.csv"),
        ("replay a.csv --target id", "--task"),
        ("replay a.csv --target y --shrinkage 7", "shrinkage must be"),
        ("replay a.csv --target y --loss nonsense", "nonsense"),
        ("replay a.csv --target y --model nowhere/m", "nowhere/m"),
        ("replay a.csv --target y --predictions out.xls", "out.xls"),
        ("replay a.csv --config none.toml", "error: none.toml: No such file"),
        ("replay a.csv --config table.toml", "table [learner]"),
        ("replay a.csv --config a.csv", "not valid TOML"),
        ("replay a.csv --config typo.toml", "Did you mean 'target'"),
        ("scan a.csv --target y", "--model"),
        ("predict a.csv a.csv --output out.csv", "a.csv"),
    ],
)
def test_a_mistake_gets_one_plain_message(run, line, cause):
    Path("typo.toml").write_text('traget = "y"')
    Path("table.toml").write_text('target = "y"\n[learner]\neffort = 4')
    out, err = run(line, code=1)
    assert not out
    assert err.splitlines()[-1].startswith("error: ") and cause in err.splitlines()[-1]


def test_a_missing_extra_is_named_with_its_install_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    _, err = run("scan a.csv --target y --model m --scheduler unused", code=1)
    assert 'dask extra. Install it with: pip install "dask[distributed]"' in err
    without = "import sys; sys.modules['matplotlib'] = None; from streamboost.cli import main; main(['report', 'm'])"
    done = subprocess.run([sys.executable, "-c", without], capture_output=True, text=True)
    assert done.stderr == "error: this needs the plot extra. Install it with: pip install matplotlib\n"
    without = "import sys; sys.modules['sklearn'] = None; import streamboost.sklearn"
    assert (
        "pip install scikit-learn"
        in subprocess.run([sys.executable, "-c", without], capture_output=True, text=True).stderr
    )


def test_control_characters_never_reach_the_terminal(run):
    Path("b\x1b[2J.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10 + "1,2,3\n")
    _, err = run("replay b*.csv --target y")
    assert "\x1b" not in err and r"b\x1b[2J.csv line 22" in err


def test_the_demo_learns_and_recovers(run):
    result = json.loads(run("demo --json")[0])
    change = result["concept_change"]
    after = [point["accuracy"] for point in change["curve"] if point["learned"] > change["change_at"]]
    assert result["real_data"]["accuracy"] > 0.9
    assert after[0] < 0.85 and np.mean(after[-20:]) > 0.95
    assert result["late_labels"]["entities"] == ["card", "terminal"] and not result["late_labels"]["beaten_by"]
    assert 3600 < result["late_labels"]["label_delay"]["median"] < 2 * 86_400
    out, _ = run("demo")
    assert "drift alarm\n" in out and "each terminal's own average" in out


def test_the_demo_s_payments_never_replace_a_file(run):
    before = Path("a.csv").read_bytes()
    assert "a.csv: File exists" in run("demo --save a.csv", code=1)[1]
    assert Path("a.csv").read_bytes() == before


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "replay" in done.stdout
    assert not imported & {"numpy", "numba", "pyarrow", "river", "rich", "kafka"}


def test_signals_and_kills_leave_the_model_and_predictions_of_an_unbroken_run(run):
    line = "replay a.csv --target y --id id --delay 3 --model {0} --predictions {0}.csv"
    run(line.format("whole"))
    slow = [*COMMAND, *line.format("broken").split(), "--rate", "600", "--checkpoint-seconds", "0.2"]
    for number, code in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)]:
        before = Path("broken").exists() and Path("broken").read_bytes()
        with subprocess.Popen(slow, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            while process.poll() is None and before == (Path("broken").exists() and Path("broken").read_bytes()):
                time.sleep(0.01)
            time.sleep(0.07)  # so that predictions run ahead of the checkpoint
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == code
    assert 0 < json.loads(run(line.format("broken") + " --json")[0])["new_records"] < 3000
    assert Path("broken.csv").read_bytes() == Path("whole.csv").read_bytes()
    for name in ("broken", "whole"):  # saved again without the list of places at which each run stopped
        save_model(streamboost.load(name).model, name)
    assert Path("broken").read_bytes() == Path("whole").read_bytes()


def test_a_terminal_gets_the_live_view_and_standard_output_only_the_result():
    ours, theirs = pty.openpty()
    line = [*COMMAND, "replay", "-", "--target", "y", "--task", "classification", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        process.stdin.write(Path("a.csv").read_bytes())
        process.stdin.flush()
        shown = b""
        while b"3,000 records" not in shown or b"recent accuracy" not in shown:
            shown += os.read(ours, 4096)
        assert json.loads(process.communicate()[0])["records"] == 3000
    os.close(ours)


def printed_with_a_pause(*arguments):
    """What an unbuffered Python prints, if it is stopped and continued while it waits for its reader."""
    with subprocess.Popen([sys.executable, "-u", *arguments], stdout=subprocess.PIPE, pipesize=4096) as process:
        select.select([process.stdout], [], [], 300)
        time.sleep(0.2)  # for the pipe to fill
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        output, _ = process.communicate()
    assert process.returncode == 0
    return output


@pytest.mark.skipif(sys.platform != "linux", reason="only there can a pipe be made small")
def test_a_signal_cuts_nothing_from_unbuffered_output():
    summary = printed_with_a_pause(*COMMAND[1:], "replay", "a.csv", "--target=y", "--json")
    assert json.loads(summary)["records"] == 3000
    call = "import streamboost; streamboost.replay('a.csv', target='y', predictions='-')"
    assert printed_with_a_pause("-c", call).count(b"\n") == 3001
