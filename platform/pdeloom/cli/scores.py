"""The table of errors that `train` and `evaluate` print."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from pdeloom.evaluation.evaluate import Score


def score_table(scores: Mapping[str, "Score"], split: str) -> Table:
    table = Table("source", title=f"Relative L2 error on the {split} split", title_justify="left")
    for heading in ("trajectories", "steps", "model", "persistence", "ratio"):
        table.add_column(heading, justify="right")
    for name, score in scores.items():
        error, baseline = score.rel_l2, score.persistence_rel_l2
        ratio = f"{error / baseline:.3f}" if baseline else "-"
        counts = (str(score.trajectories), str(score.steps))
        table.add_row(Text(name), *counts, f"{error:.4g}", f"{baseline:.4g}", ratio)
    return table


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
