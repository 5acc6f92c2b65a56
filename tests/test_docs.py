import json
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from scenarios.broker import Command, free_ports
from streamboost.cli import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(<!-- needs a broker -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())]
PAGES.remove(TUTORIAL := ROOT / "docs/tutorial.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if not block[1]:  # the Kafka tests run those that need a broker
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback points into the page
            exec(compile(lines_above + block[2], page, "exec"), namespace)


def test_every_link_has_its_page_and_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"


def test_the_tutorial_runs_and_shows_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("STREAMBOOST_TOKEN", raising=False)
    [port], printed, answers = free_ports(1), {}, []
    text = TUTORIAL.read_text().replace(":8000", f":{port}").replace("\\\n", "")
    with ExitStack() as held:
        for language, block in re.findall(r"^\n```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "python":
                exec(block, {})
                continue
            for program, *words in (shlex.split(line, comments=True) for line in block.splitlines()):
                if program == "curl":
                    answers.append(json.loads(subprocess.check_output([program, *words, "-fs", "--noproxy", "*"])))
                elif words[0] == "serve":
                    server = held.enter_context(Command(tmp_path, *words, f"--address={port}", "--json"))
                    server.wait_for(lambda server=server: "listening" in server.log)
                else:
                    with pytest.raises(SystemExit, match=r"^0$"):
                        main(words)
                    printed[words[0]] = capsys.readouterr().out
        assert server.result(stop=True)["records"] == 48_003

    [rows] = re.findall(r"```text\n(id,.*?)```", text, re.DOTALL)
    assert set(rows.splitlines()) < set(Path("payments.csv").read_text().splitlines())
    assert "streamboost beats every baseline" in printed["replay"]
    assert re.search(r"importance\n(.*\n)?card: amount against its usual", printed["inspect"])
    assert "ours.csv is better than mine.csv." in printed["compare"]
    usual, large, report, after_the_report = answers
    assert usual["proba_1"] < 0.02 and large["proba_1"] > 0.5 and report == {"accepted": 1}
    assert after_the_report["proba_1"] > 3 * usual["proba_1"]
