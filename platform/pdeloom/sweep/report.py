"""What a sweep found: the Pareto front, as a table and as a picture."""

import csv
from collections.abc import Mapping, Sequence
from io import BytesIO, StringIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from pdeloom.sweep.ledger import Trial
from pdeloom.sweep.space import spell_value

_BLUE, _GREY, _ORANGE = "#1f6fb2", "#7f7f7f", "#d9730d"


def pareto_front(trials: Sequence[Trial]) -> list[Trial]:
    """The finished trials that no other beats on both counts, from cheapest to most accurate."""
    finished = [(t.mflop_per_step, t.score, t) for t in trials if t.state == "finished"]
    front, least = [], float("inf")
    for _, score, trial in sorted(finished, key=lambda entry: entry[:2]):
        if score is not None and score < least:
            front.append(trial)
            least = score
    return front


def trials_csv(trials: Sequence[Trial]) -> bytes:
    columns = ["state", "score", "mflop_per_step", "ms_per_step", "run_id"]
    front, writer = pareto_front(trials), csv.writer(text := StringIO())
    writer.writerow(["trial", *map(_as_text, trials[0].params), *columns, "pareto"])
    for trial in trials:
        values = [_as_text(value) for value in trial.params.values()]
        writer.writerow(
            [trial.number, *values, *(getattr(trial, name) for name in columns), trial in front]
        )
    return text.getvalue().encode()


def pareto_picture(trials: Sequence[Trial], importances: Mapping[str, float], title: str) -> bytes:
    figure = Figure(figsize=(10.5 if importances else 7.5, 4.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    if importances:
        scatter, bars = figure.subplots(1, 2, width_ratios=[3, 1])
        shares = dict(reversed(list(importances.items())))
        bars.barh(range(len(shares)), list(shares.values()), 0.5, color=_BLUE)
        bars.set_yticks(range(len(shares)), list(shares), parse_math=False)
        bars.set(xlabel="importance for the error", xlim=(0, 1))
    else:
        scatter = figure.subplots()
    _draw_trials(scatter, trials)
    figure.savefig(png := BytesIO(), format="png", dpi=110)
    return png.getvalue()


def _draw_trials(axes: Axes, trials: Sequence[Trial]) -> None:
    front = pareto_front(trials)
    others = [t for t in trials if t.state == "finished" and t not in front]
    cut = [t for t in trials if t.state == "cut" and t.score is not None]
    groups: list[tuple[str, list[Trial], dict[str, Any]]] = [
        ("Pareto front", front, {"color": _BLUE, "linestyle": "-", "drawstyle": "steps-post"}),
        ("finished", others, {"color": _GREY}),
        ("cut early, so trained less", cut, {"color": _GREY, "markerfacecolor": "none"}),
        ("winner", front[-1:], {"color": _ORANGE, "marker": "*", "markersize": 15}),
    ]
    for label, members, style in groups:
        if members:
            points = [t.mflop_per_step for t in members], [t.score or 0 for t in members]
            axes.plot(*points, **{"marker": "o", "linestyle": "none", "label": label, **style})
    # In a large sweep the labels would hide the points, and the table has them all.
    for trial in [*front, *others, *cut] if len(trials) <= 16 else front:
        axes.annotate(
            ", ".join(map(spell_value, trial.params.values())),
            (trial.mflop_per_step, trial.score or 0),
            xytext=(8, 4),
            textcoords="offset points",
            fontsize=9,
            parse_math=False,
        )
    axes.set(xscale="log", xlabel="MFLOP per rollout step", ylabel="validation nRMSE")
    axes.set_title(f"Labels: {', '.join(trials[0].params)}", fontsize=9, parse_math=False)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.25)
    axes.legend(fontsize=9)


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, int | float):
        return value
    text = spell_value(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
