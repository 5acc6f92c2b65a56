"""HTML. All text passes through `text`, so that a field's name is never markup."""

import html
from collections.abc import Iterable
from itertools import chain, repeat

from streamboost.aliases import Summary
from streamboost.explain.wording import printable
from streamboost.inspection.overview import TextTable, fact_table, field_table, score_table

FIELDS_SHOWN = 10
# Nothing may load or run, whatever else goes wrong.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
TABLE_STYLE = """
.streamboost .tables { display: flex; flex-wrap: wrap; gap: 1em 2.5em; align-items: flex-start; margin-bottom: 1.5em }
.streamboost table { flex: 1 1 22em; border-collapse: collapse; font-variant-numeric: tabular-nums }
.streamboost th, .streamboost td { padding: .3em .4em; text-align: left; vertical-align: top }
.streamboost tr { border-bottom: 1px solid #8883 }
.streamboost .facts td:last-child, .streamboost .fields td:first-child { overflow-wrap: anywhere }
.streamboost .facts td:first-child { opacity: .7; white-space: nowrap }
.streamboost .scores tr > :not(:first-child), .streamboost .fields tr > :last-child { text-align: right }
@media (min-width: 500px) { .streamboost .scores th { white-space: nowrap } }
.streamboost .scores { flex-grow: 5 }
.streamboost .scores td:first-child { white-space: pre-wrap; padding-left: 1em; text-indent: -.6em }
.streamboost .fields td:last-child { width: 45%;
  background: linear-gradient(to right, #0072b2 var(--bar, 0%), #0000 0) 0 .6em / calc(100% - 4.2em) .8em no-repeat }
"""
PAGE_STYLE = """
body { max-width: 1040px; margin: 0 auto; padding: 16px 16px 48px; font: 15px/1.45 system-ui, sans-serif;
  color: #1c2430; background: #fff }
h1 { font-size: 1.6em; margin: .4em 0 .6em; overflow-wrap: anywhere }
h2 { font-size: 1.25em; margin: 1.2em 0 .4em; padding-top: .7em; border-top: 2px solid #1c2430 }
figure { margin: 0 0 1em; min-width: 0; break-inside: avoid }
figcaption { font-weight: 600; overflow-wrap: anywhere }
p { margin: .2em 0 .4em; color: #525c6b; font-size: .93em; overflow-wrap: anywhere }
.verdict { margin-bottom: .8em; padding: .7em .9em; border-left: 5px solid #0072b2; background: #eef5fa; color: inherit;
  font-size: 1.12em }
.verdict.losing { border-color: #b3261e; background: #fbeeed }
.scrolls { overflow-x: auto }
.streamboost .parts { width: 100%; font-size: .93em }
.streamboost .parts tr > :not(:first-child) { text-align: right }
.streamboost .parts td:first-child { min-width: 4.6em; overflow-wrap: anywhere }
.parts tr.losing { background: #fbeeed }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 420px), 1fr)); gap: 0 2em }
.half svg { max-width: 400px }
@media (max-width: 559px) {
  .streamboost .parts { font-size: .8em }
  .streamboost .parts th { font-weight: 400; color: #525c6b }
  .streamboost .parts tr > * { padding: .3em .25em }
  .counted tr > :nth-child(2), .fields tr > :nth-child(2) { display: none }
}
svg { display: block; width: 100%; height: auto }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.2em; color: inherit; margin-bottom: 0 }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .4em; border-radius: 2px }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 310px), 1fr)); gap: 0 1.5em;
  margin-top: .8em }
.grid figure { display: flex; flex-direction: column }
.grid svg, .narrow svg { max-width: 460px; margin-top: auto }
@media (max-width: 859px) { .wide { display: none } }
@media (min-width: 860px) { .narrow { display: none } }
"""


def text(value: object) -> str:
    return html.escape(printable(str(value)))


def paragraph(words: str) -> str:
    return f"<p>{text(words)}</p>"


def figure(title: str, note: str, legend: dict[str, str], drawing: str) -> str:
    """`legend` maps colours to words. It is HTML so that it can wrap on a phone."""
    keys = "".join(f'<span><i style="background:{colour}"></i>{text(words)}</span>' for colour, words in legend.items())
    above = (paragraph(note) if note else "") + (f'<p class="legend">{keys}</p>' if keys else "")
    return f"<figure><figcaption>{text(title)}</figcaption>{above}{drawing}</figure>"


def opening(sentences: list[str], is_bad: bool, notes: Iterable[str]) -> str:
    verdict = f'<p class="verdict{" losing" * is_bad}">{text(" ".join(sentences))}</p>' if any(sentences) else ""
    return verdict + "".join(map(paragraph, notes))


def grid(parts: Iterable[str]) -> str:
    return f'<div class="grid">{"".join(parts)}</div>'


def tables(facts: Summary, *kinds: str) -> str:
    made = {"facts": fact_table(facts), "scores": score_table(facts), "fields": field_table(facts, FIELDS_SHOWN)}
    return f'<div class="tables">{"".join(table(kind, made[kind]) for kind in kinds if made[kind].rows)}</div>'


def table(kind: str, table: TextTable) -> str:
    heading = "".join(f"<th>{text(cell)}</th>" for cell in table.heading)
    cells = ("".join(f"<td>{text(cell)}</td>" for cell in row) for row in table.rows)
    bars = (f' style="--bar:{length:.1%}"' for length in table.bars)
    styles = chain(bars, (' class="losing"' * each for each in table.losing), repeat(""))
    rows = "".join(f"<tr{style}>{row}</tr>" for row, style in zip(cells, styles, strict=False))
    return f'<table class="{kind}">{heading and f"<thead><tr>{heading}</tr></thead>"}<tbody>{rows}</tbody></table>'


def notebook_view(title: str, facts: Summary) -> str:
    body = tables(facts, "facts", "scores", "fields")
    return f'<div class="streamboost"><style>{TABLE_STYLE}</style><b>{text(title)}</b>{body}</div>'


def document(title: str, opening: str, sections: dict[str, list[str]]) -> str:
    body = "\n".join(f"<h2>{text(heading)}</h2>{''.join(parts)}" for heading, parts in sections.items() if parts)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<link rel="icon" href="data:,">
<title>{text(title)}</title>
<style>{TABLE_STYLE}{PAGE_STYLE}</style>
</head>
<body class="streamboost">
<h1>{text(title)}</h1>
{opening}
{body}
</body>
</html>
"""
