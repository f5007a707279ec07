"""Error and cost over two keys of the space, which shows how the two interact."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pdeloom.evaluation.picture import png
from pdeloom.sweep.importance import rank_key, varied_keys
from pdeloom.sweep.space import format_value
from pdeloom.sweep.study import Trial

# Beyond this many choices along an axis, a cell has no room for its figures.
_MOST_CHOICES = 10
_FIRST = ("model.latents", "model.factor")


class Heatmap:
    """Each cell has the best trial with those two values, whatever its other settings."""

    def __init__(self, trials: Sequence[Trial], axes: Mapping[str, list[Any]]) -> None:
        self._trials, self._axes = trials, axes
        self._cells: dict[tuple[int, ...], Trial] = {}
        for trial in sorted(trials, key=rank_key):
            place = tuple(values.index(trial.params[key]) for key, values in axes.items())
            self._cells.setdefault(place, trial)

    @classmethod
    def of(cls, trials: Sequence[Trial], space: Mapping[str, Any]) -> "Heatmap | None":
        """Over latents and coarsening, or else the first two keys that were varied by choices."""
        keys = sorted(varied_keys(trials), key=lambda key: (*_FIRST, key).index(key))
        keys = [k for k in keys if isinstance(space[k], list) and len(space[k]) <= _MOST_CHOICES]
        if len(keys) < 2:
            return None
        numeric = {key: all(isinstance(v, int | float) for v in space[key]) for key in keys[:2]}
        return cls(trials, {k: sorted(space[k]) if numeric[k] else space[k] for k in numeric})

    def picture(self, winner: Trial, persistence: float, title: str) -> bytes:
        cut = [trial.cut_at for trial in self._cells.values() if trial.state == "cut"]
        first_cut = min(filter(None, cut), default=None)
        rows, columns = map(len, self._axes.values())
        panels = 3 if first_cut else 2
        size = panels * max(0.95 * columns + 0.7, 3.6), max(0.62 * rows + 1.7, 3.4)
        figure = Figure(figsize=size, dpi=100, layout="constrained")
        final, *early, cost = figure.subplots(1, panels)
        others = [key for key in varied_keys(self._trials) if key not in self._axes]
        note = f"\nEach cell has its best trial over {', '.join(others)}." * bool(others)
        figure.suptitle(
            f"{title}. Persistence: {persistence:.3g}.{note}", size=11, parse_math=False
        )
        errors = [trial.score for trial in self._cells.values() if trial.state == "finished"]
        # Persistence is at the pale end, so a pale cell has learned nothing.
        scale = _scale([persistence, *(e for e in errors if e and e < persistence)])
        self._draw(final, "Error after training", _final_error, "Blues_r", scale, _unfinished)
        if first_cut:
            title = f"Error at step {first_cut}, before any cut"
            self._draw(
                early[0], title, lambda t: t.intermediate_values.get(first_cut), "Blues_r", scale
            )
        costs = _scale([trial.mflop_per_step for trial in self._cells.values()])
        self._draw(cost, "MFLOP per step", lambda t: t.mflop_per_step, "Oranges", costs, _time)
        for row, column in (place for place, trial in self._cells.items() if trial == winner):
            corner = column - 0.47, row - 0.46
            final.add_patch(Rectangle(corner, 0.94, 0.92, fill=False, color="#f2b705", lw=3))
        return png(figure)

    def _draw(
        self,
        axes: Axes,
        title: str,
        value_of: Callable[[Trial], float | None],
        colours: str,
        scale: LogNorm,
        note: Callable[[Trial], str] = lambda trial: "",
    ) -> None:
        (row_key, rows), (column_key, columns) = self._axes.items()
        values = np.full((len(rows), len(columns)), np.nan)
        for place, trial in self._cells.items():
            values[place] = value_of(trial) or np.nan
        image = axes.imshow(values, cmap=colours, norm=scale, aspect="auto", origin="lower")
        for (row, column), value in np.ndenumerate(values):
            there, colour = self._cells.get((row, column)), "#555555"
            lines = [note(there) if there else "not tried"]
            if math.isfinite(value):
                lines.insert(0, f"{value:.3g}")
                colour = "white" if sum(image.cmap(scale(value))[:3]) < 1.5 else "black"
            text = "\n".join(lines).strip() or "-"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=9)
        for axis, key, choices in ((axes.xaxis, column_key, columns), (axes.yaxis, row_key, rows)):
            labels = [format_value(choice)[:16] for choice in choices]
            axis.set_ticks(range(len(choices)), labels, parse_math=False)
            axis.set_ticks(np.arange(len(choices) - 1) + 0.5, minor=True)
            axis.set_label_text(key, parse_math=False)
        axes.grid(which="minor", color="#cccccc")
        axes.tick_params(which="both", length=0)
        axes.set_title(title, size=10)


def _final_error(trial: Trial) -> float | None:
    return trial.score if trial.state == "finished" else None


def _unfinished(trial: Trial) -> str:
    if trial.state == "cut" and trial.score is not None:
        return f"{trial.score:.3g}\ncut at {trial.cut_at}"
    return "" if trial.state == "finished" else trial.state


def _time(trial: Trial) -> str:
    return f"{trial.ms_per_step:.2g} ms" if trial.ms_per_step else ""


def _scale(values: Sequence[float | None]) -> LogNorm:
    positive = [value for value in values if value and 0 < value < math.inf] or [1.0]
    return LogNorm(min(positive) / 1.2, max(positive) * 1.2, clip=False)
