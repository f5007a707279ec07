"""The table of errors that `train` and `evaluate` print."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from pdeloom.evaluation.evaluate import Score


def score_table(scores: Mapping[str, "Score"], split: str) -> Table:
    """The headline of each source, and below it that of each field if there are several."""
    table = Table("source", title=f"nRMSE on the {split} split", title_justify="left")
    for heading in ("windows", "steps", "model", "persistence", "ratio", "worst", "rel. L2"):
        table.add_column(heading, justify="right", overflow="fold")
    for name, score in scores.items():
        counts, worst = (str(score.windows), str(score.steps)), f"{score.worst_nrmse:.4g}"
        against = _against(score.nrmse, score.persistence_nrmse)
        table.add_row(Text(name), *counts, *against, worst, f"{score.rel_l2:.4g}")
        for field, own in score.fields.items() if len(score.fields) > 1 else ():
            against = _against(own["nrmse"], own["persistence_nrmse"])
            table.add_row(Text(f"  {field}"), "", "", *against, "", f"{own['rel_l2']:.4g}")
    return table


def _against(error: float, baseline: float) -> tuple[str, ...]:
    return f"{error:.4g}", f"{baseline:.4g}", f"{error / baseline:.3f}" if baseline else "-"


def measure_table(scores: Mapping[str, "Score"]) -> Table:
    table = Table("source")
    headings = ("grid", "RMSE", "VRMSE", "correlation", "< 0.8 at step", "divergence", "drift")
    for heading in headings:
        table.add_column(heading, justify="right")
    for name, s in scores.items():
        figures = (
            s.rmse,
            s.vrmse,
            s.correlation,
            s.steps_until_decorrelated,
            s.divergence,
            s.drift,
        )
        cells = ("-" if figure is None else f"{figure:.4g}" for figure in figures)
        table.add_row(Text(name), "x".join(map(str, s.grid)), *cells)
    return table
