"""One HTML file that tells a model's story, and needs nothing else to open."""

import os
from pathlib import Path

from streamboost.errors import OptionError, needs_extra
from streamboost.inspection import page
from streamboost.inspection.overview import overview
from streamboost.model.persistence import open_model
from streamboost.storage.disk import PathLike


def report(model: object, output: PathLike = "report.html") -> Path:
    """Write the report of an estimator, a frozen predictor, or the path of either. It needs the `plot` extra."""
    with needs_extra("plot", "matplotlib"):
        from streamboost.inspection.sections import opening, sections

    output, path = Path(output), Path(model) if isinstance(model, str | os.PathLike) else None
    if output.suffix.lower() not in (".html", ".htm") or (path and output.resolve() == path.resolve()):
        raise OptionError(f"the report needs a file of its own that ends in .html, not {output}")
    opened, extra = open_model(model)
    with opened.lock:
        facts = overview(opened, extra)
        top, body = opening(opened, facts), sections(opened, facts)
    title = f"streamboost report: {path.name if path else facts['version']}"
    output.write_text(page.document(title, top, body), encoding="utf-8")
    return output
