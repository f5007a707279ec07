"""Plots that are a picture each, so that a page can wrap them to the width of a phone."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdeloom.evaluation.picture import png

# The page's width in inches, and pixels enough for a panel to fill a phone's.
_PAGE, _DPI = 12, 135


class Panels:
    def __init__(self, columns: int) -> None:
        """So many stand side by side on a wide screen."""
        self.columns, self.axes = columns, list[Axes]()

    def add(self) -> Axes:
        figure = Figure(figsize=(_PAGE / self.columns, 2.6), dpi=_DPI, layout="constrained")
        self.axes.append(figure.add_subplot())
        return self.axes[-1]

    def pictures(self) -> list[tuple[str, bytes]]:
        """Each with its title."""
        return [(axis.get_title(), png(axis.get_figure(root=True))) for axis in self.axes]  # type: ignore[arg-type]
