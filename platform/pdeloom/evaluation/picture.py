"""Truth, prediction and error for one trajectory of each source."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdeloom.data.reader import SourceReader
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.rollouts import bind_source, rollouts
from pdeloom.fields.description import Description

_MAX_ROWS = 12


def rollout_picture(emulator: Emulator, readers: Sequence[SourceReader], split: str) -> bytes:
    """A PNG with a row per field: the last predicted frame in 2D, space against time in 1D."""
    rows = []
    for reader in readers:
        binding, first = bind_source(emulator, reader), reader.source.clips(split)[:1]
        (result,) = rollouts(emulator, binding, reader, first, emulator.horizon)
        truth, prediction = (t[0].transpose(0, 1).cpu().numpy() for t in result[1:])
        for row in zip(reader.description.field_names, truth, prediction, strict=True):
            rows.append((reader.description, *row))
    rows = rows[:_MAX_ROWS]
    figure = Figure(figsize=(9.5, 0.4 + 2.5 * len(rows)), layout="constrained")
    figure.suptitle(f"First {split} trajectory, {emulator.horizon} steps ahead")
    for axes, row in zip(figure.subplots(len(rows), 3, squeeze=False), rows, strict=True):
        _draw_row(figure, list(axes), *row)
    figure.savefig(png := BytesIO(), format="png", dpi=90)
    return png.getvalue()


def _draw_row(
    figure: Figure,
    axes: list[Axes],
    source: Description,
    field: str,
    truth: np.ndarray,
    prediction: np.ndarray,
) -> None:
    if source.grid.ndim == 2:
        truth, prediction = truth[-1].T, prediction[-1].T
        vertical, label = source.grid.domain[1], "y"
    else:
        vertical, label = (0.5, len(truth) + 0.5), "step"
    error = prediction - truth
    reach = np.abs(error[np.isfinite(error)]).max(initial=0) or 1.0
    panels = [
        ("truth", truth, "viridis", truth.min(), truth.max()),
        ("prediction", prediction, "viridis", truth.min(), truth.max()),
        ("error", error, "RdBu_r", -reach, reach),
    ]
    extent = (*source.grid.domain[0], *vertical)
    for axis, (title, values, colours, low, high) in zip(axes, panels, strict=True):
        image = axis.imshow(
            values, origin="lower", extent=extent, aspect="auto", cmap=colours, vmin=low, vmax=high
        )
        axis.set(title=title, xlabel="x")
        if title != "truth":
            figure.colorbar(image, ax=axis)
    axes[0].set_ylabel(f"{source.name}: {field}\n{label}", parse_math=False)
