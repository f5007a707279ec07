"""A picture of some trajectories, in which swapped axes and broken runs are plain to see."""

from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple
from warnings import catch_warnings

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure, SubFigure

from pdeloom.data.audit.neighbours import Pieces
from pdeloom.data.manifest import Clip
from pdeloom.fields.description import Description

_COLUMNS, _MAX_FIELDS, _MAX_SOURCES = 5, 6, 8
# No panel has more pixels than this along an axis, so no more are drawn.
_RESOLUTION = 256


class Subject(NamedTuple):
    description: Description
    lengths: Sequence[int]
    pieces: Pieces


def contact_sheet(subjects: Sequence[Subject]) -> bytes:
    """A PNG. 1D: space against time, for several trajectories. 2D: frames of the first and last."""
    subjects = subjects[:_MAX_SOURCES]
    heights = [0.4 + (3 if s.description.grid.ndim == 1 else 2) * len(_rows(s)) for s in subjects]
    # Names are the user's text: a $ is not mathematics, and a missing glyph is no fault.
    with rc_context({"text.parse_math": False, "font.size": 8}), catch_warnings(action="ignore"):
        figure = Figure(figsize=(12, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(subjects), squeeze=False, height_ratios=heights)
        for part, subject in zip(parts[:, 0], subjects, strict=True):
            part.suptitle(subject.description.name[:100], fontsize=11, fontweight="bold")
            _draw(part, subject)
        figure.savefig(png := BytesIO(), format="png", dpi=100)
    return png.getvalue()


def _rows(subject: Subject) -> list[tuple[int, int]]:
    """Each row's field, and in 2D its trajectory."""
    description = subject.description
    fields = range(min(len(description.fields), _MAX_FIELDS))
    both = description.grid.ndim == 2 and len(fields) <= 2
    return [(field, n) for n in _spread(len(subject.lengths), 1 + both) for field in fields]


def _draw(figure: SubFigure, subject: Subject) -> None:
    description, rows = subject.description, _rows(subject)
    grid = description.grid
    stride = [-(-length // _RESOLUTION) for length in grid.shape]
    thinned = (slice(None), *(slice(None, None, step) for step in stride))

    def frames(trajectory: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = _spread(subject.lengths[trajectory], count)
        # A request for each frame would be slow from an object store.
        if grid.ndim == 1 and 4 * (chosen[-1] + 1) * np.prod(description.frame_shape) < 64 << 20:
            whole = np.concatenate(list(subject.pieces(Clip(trajectory, 0, chosen[-1] + 1))))
            read = [whole[t][thinned] for t in chosen]
        else:
            read = [next(subject.pieces(Clip(trajectory, t, t + 1)))[0][thinned] for t in chosen]
        times = description.start_time + description.dt * np.array(chosen)
        return times, description.physical(np.stack(read))

    if grid.ndim == 1:
        runs = {n: frames(n, _RESOLUTION // 2) for n in _spread(len(subject.lengths), _COLUMNS)}
        columns = len(runs)
    else:
        runs = {n: frames(n, _COLUMNS) for n in {n for _, n in rows}}
        columns = max(len(times) for times, _ in runs.values())
    for axes, (field, n) in zip(
        figure.subplots(len(rows), columns, squeeze=False), rows, strict=True
    ):
        offset = description.fields[field].offset
        x, *y = (grid.positions(a, offset[a])[:: stride[a]] for a in range(grid.ndim))
        if y:
            panels = [
                (f"trajectory {n}, t = {t:.4g}", x, y[0], frame[field].T)
                for t, frame in zip(*runs[n], strict=True)
            ]
        else:
            panels = [(f"trajectory {i}", t, x, v[:, field].T) for i, (t, v) in runs.items()]
        colours = _colours([values for *_, values in panels])
        for panel, (title, across, up, values) in zip(axes, panels, strict=False):
            mesh = panel.pcolormesh(across, up, values, shading="nearest", **colours)
            panel.set(title=title, xlabel="x" if y else "t")
            if y and 1 / 4 <= np.ptp(across) / np.ptp(up) <= 4:
                panel.set_aspect("equal")
        axes[0].set_ylabel("y" if y else "x")
        figure.colorbar(mesh, ax=axes, label=description.field_names[field][:30], pad=0.01)


def _colours(panels: list[np.ndarray]) -> dict[str, object]:
    values = np.concatenate([panel[np.isfinite(panel)] for panel in panels] + [np.zeros(0)])
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    peak = max(-low, high)
    if min(-low, high) > 0.1 * peak:
        return {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak}
    return {"cmap": "viridis", "vmin": low, "vmax": high}


def _spread(length: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, length - 1, count).round().astype(int)).tolist()
