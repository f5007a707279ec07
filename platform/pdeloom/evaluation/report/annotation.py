"""Ticks and labels that stay readable on a crowded plot."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import Bbox

from pdeloom.evaluation.picture import png

# In points: how far from its marker a label may stand, and from where on a line joins the two.
_DISTANCES, _LEADER_FROM = (6, 16, 28, 42, 58, 76, 96), 10
_ANGLES = np.radians([0, 180, 30, 150, -30, -150, 60, 120, -60, -120, 90, -90])


def plain_log_ticks(axes: Axes) -> None:
    """0.02 and 0.05 rather than powers of ten, of which a narrow range may hold none."""
    for axis in (axes.xaxis, axes.yaxis):
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and high < 1e4 * low:
            subs: tuple[float, ...] = (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7)
            # Labels side by side need about two thirds of an inch each.
            inches = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
            if axis is axes.xaxis and len(subs) * math.log10(high / low) > 1.5 * inches:
                subs = (1,) if high > 100 * low else (1, 3)
            axis.set_major_locator(LogLocator(subs=subs))
            axis.set_minor_locator(NullLocator())
            axis.set_major_formatter("{x:g}")


def label_points(axes: Axes, points: Mapping[str, tuple[float, float]]) -> None:
    """Each label takes the nearest free place, and has a line to its point if that is not close."""
    png(axes.get_figure(root=True))  # type: ignore[arg-type]  # fixes the layout
    unit = axes.figure.dpi / 72
    centres = {name: axes.transData.transform(point) for name, point in points.items()}
    taken = [Bbox([centre - 4 * unit, centre + 4 * unit]) for centre in centres.values()]
    drawn = [line.get_transform().transform_path(line.get_path()) for line in axes.lines]
    leaders: list[Path] = []

    def crowding(name: str) -> int:
        return sum(math.dist(centres[name], other) < 40 * unit for other in centres.values())

    def cost(centre: Any, size: Any, offset: Any) -> float:
        box, leader = _box(centre + offset * unit, size, offset), _leader(centre, offset * unit)
        if not all(axes.bbox.contains(*corner) for corner in box.corners()):
            return math.inf
        # A label close to another point would be read as that one's.
        neighbours = sum(
            box.padded(6 * unit).contains(*c) for c in centres.values() if c is not centre
        )
        crossed = sum(leader.intersects_bbox(b, False) for b in taken if not b.contains(*centre))
        crossed += sum(leader.intersects_path(other, False) for other in leaders)
        return float(
            1000 * box.count_overlaps(taken)
            + 200 * sum(other.intersects_bbox(box, False) for other in leaders)
            + 150 * crossed
            + 30 * neighbours
            + 12 * sum(path.intersects_bbox(box, False) for path in drawn)
            + math.hypot(*offset)
        )

    offsets = [d * np.array([np.cos(a), np.sin(a)]) for d in _DISTANCES for a in _ANGLES]
    for name in sorted(points, key=crowding, reverse=True):
        style: dict[str, Any] = {"textcoords": "offset points", "in_layout": False}
        label = axes.annotate(
            name[:40], points[name], (0, 0), size=9, parse_math=False, va="bottom", **style
        )
        label.set_bbox({"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0})
        centre, size = centres[name], label.get_window_extent().size
        offset = min(offsets, key=partial(cost, centre, size))
        taken.append((box := _box(centre + offset * unit, size, offset)).padded(unit))
        label.set_position(tuple((box.p0 - centre) / unit))
        if math.hypot(*offset) > _LEADER_FROM:
            line = {"arrowstyle": "-", "color": "0.45", "lw": 0.6, "shrinkA": 1, "shrinkB": 3}
            axes.annotate("", points[name], tuple(offset), arrowprops=line, **style)
            leaders.append(_leader(centre, offset * unit))


def _box(anchor: Any, size: Any, offset: Any) -> Bbox:
    """A label's, which touches the anchor and lies beyond it as seen from the point."""
    corner = anchor + size * (np.sign(offset.round(6)) - 1) / 2
    return Bbox([corner, corner + size])


def _leader(centre: Any, offset: Any) -> Path:
    return Path([centre, centre + offset])
