import random

from streamboost.commands.predict import predict
from streamboost.commands.replay import replay


def test_a_spreadsheets_export_gives_the_clean_files_predictions(tmp_path):
    draw = random.Random(0)
    rows = [(draw.randrange(10**6) / 100, draw.randint(1, 28), draw.choice(["Köln", "Genève"])) for _ in range(600)]
    clean, export = ["amount,day,city,y"], ["Umsätze;;;", "", "AMOUNT;Day ;City;Y"]
    for amount, day, city in rows:
        label = "high" if amount > 5000 or city == "Köln" else "low"
        clean.append(f"{amount},2024-03-{day:02},{city},{label}")
        export.append(f"{amount:,.2f}".translate(str.maketrans(",.", ".,")) + f";{day}.3.2024;{city};{label}")
    (tmp_path / "clean.csv").write_text("\n".join(clean), encoding="utf-8")
    (tmp_path / "export.csv").write_text("\r\n".join(export), encoding="cp1252")

    (tmp_path / "first.csv").write_text("\n".join(clean[:301]), encoding="utf-8")
    replay(tmp_path / "first.csv", target="y", model=tmp_path / "model")
    for name in ("clean", "export"):
        predict(tmp_path / "model", tmp_path / f"{name}.csv", output=tmp_path / f"{name}.jsonl")
    assert (tmp_path / "export.jsonl").read_text() == (tmp_path / "clean.jsonl").read_text()

    resumed = replay(tmp_path / "export.csv", target="y", model=tmp_path / "model")
    assert (resumed["learned"], resumed["fields_appeared"]) == (600, 0)
