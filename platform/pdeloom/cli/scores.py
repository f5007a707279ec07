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
