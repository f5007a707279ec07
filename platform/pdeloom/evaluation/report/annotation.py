"""Ticks and labels that stay readable on a crowded plot."""

from collections.abc import Mapping
from itertools import product

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import Bbox

from pdeloom.evaluation.picture import png


def plain_log_ticks(axes: Axes) -> None:
    """0.02 and 0.05 rather than powers of ten, of which a narrow range may hold none."""
    for axis in (axes.xaxis, axes.yaxis):
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and high < 1e4 * low:
            subs = (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7)
            axis.set_major_locator(LogLocator(subs=subs))
            axis.set_minor_locator(NullLocator())
            axis.set_major_formatter("{x:g}")


def label_points(axes: Axes, points: Mapping[str, tuple[float, float]]) -> None:
    """Each label takes the nearest place that is free of the points and of earlier labels."""
    png(axes.get_figure(root=True))  # type: ignore[arg-type]  # fixes the layout
    centres = [axes.transData.transform(point) for point in points.values()]
    taken = [Bbox([centre - 5, centre + 5]) for centre in centres]
    for name, point in points.items():
        label = axes.annotate(
            name[:40], point, (0, 0), textcoords="offset points", size=9, parse_math=False
        )
        label.set_in_layout(False)
        for rise, side in [*product((4, -11, 14, -21), (1, -1)), (4, 1)]:
            label.set(position=(7 * side, rise), ha="left" if side > 0 else "right")
            box = label.get_window_extent()
            if not box.count_overlaps(taken) and axes.bbox.x0 < box.x0 < box.x1 < axes.bbox.x1:
                break
        taken.append(label.get_window_extent())
