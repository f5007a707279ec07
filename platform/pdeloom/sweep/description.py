"""The description of a sweep's MLflow run: its verdict, its table and links, in Markdown."""

import re
from collections.abc import Iterator

from pdeloom.sweep.result import SweepResult
from pdeloom.sweep.seeds import verdict
from pdeloom.sweep.space import format_params
from pdeloom.tracking.markdown import LIMIT, markdown_text, run_link, version_link

# MLflow leaves no room between a table's columns.
_GAP = "&emsp;|"


def sweep_description(result: SweepResult, experiment: str) -> str:
    """The table loses its worst trials if it is too long."""
    head = "\n\n".join(_paragraphs(result, experiment))
    (_, heading), *rows = result.rows()
    lines = [_GAP.join(map(markdown_text, heading)), "|".join([":--"] * len(heading))]
    for trial, cells in rows:
        shown = [c if re.fullmatch(r"[A-Za-z0-9 .+-]*", c) else markdown_text(c) for c in cells]
        if trial and trial.run_id:
            shown[0] = run_link(cells[0], experiment, trial.run_id)
        lines.append(_GAP.join(shown))
    last_trial, note = 1 + len(result.trials), ""
    while len(text := head + "\n\n" + "".join(f"|{line}|\n" for line in lines) + note) > LIMIT:
        if last_trial < 2:
            return text[:LIMIT]
        del lines[last_trial]
        last_trial, note = last_trial - 1, "\nThe other trials are in trials.csv."
    return text


def _paragraphs(result: SweepResult, experiment: str) -> Iterator[str]:
    winner = result.winner
    trial = run_link(f"trial {winner.number}", experiment, str(winner.run_id))
    registered = ""
    if result.registered:
        name, version = result.registered.removeprefix("models:/").rsplit("/", 1)
        registered = f" It is {version_link(name, version)}."
    yield (
        f"**The winner** is {trial}, {markdown_text(format_params(winner.params))}, with an error "
        f"of {winner.score:.4g} against persistence's {result.persistence:.4g}.{registered}"
    )
    yield " ".join([verdict(result.leaders), *(f"{line}." for line in result.seed_lines())])
    yield from (f"**Warning:** {warning}" for warning in result.warnings())
    files = {"Heat map": result.heatmap, "Error against cost": result.picture}
    links = [
        run_link(text, experiment, result.run_id, f"/artifacts/{file.name}")
        for text, file in (files | {"trials.csv": result.table}).items()
        if file
    ]
    yield " · ".join(links)
    if result.importances:
        shares = (f"{markdown_text(key)} {share:.0%}" for key, share in result.importances.items())
        yield f"Importance: {', '.join(shares)}."
    yield f"{result.title}:"
