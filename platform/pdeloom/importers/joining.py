"""Checking that several files are one source."""

import math
from collections.abc import Sequence

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Description, Grid
from pdeloom.importers.describing import Plan


def joined(plans: Sequence[tuple[str, Plan]]) -> tuple[Description, list[str]]:
    """The description that the labelled plans share, and the notes of them all."""
    first_label, first = plans[0][0], plans[0][1].description
    descriptions = [plan.description for _, plan in plans]
    for (label, _), other in zip(plans, descriptions, strict=True):
        if difference := _difference(first, other):
            what, ours, theirs = difference
            raise UsageError(
                f"{label} has {what} {theirs}, but {first_label} has {ours}. One source has one "
                "grid, dt and set of fields: import them separately, and train on both with "
                "--data twice."
            )
    notes = list(dict.fromkeys(note for _, plan in plans for note in plan.notes))
    shared = {
        name: value
        for name, value in first.coefficients.items()
        if all(other.coefficients.get(name) == value for other in descriptions)
    }
    if varying := sorted({name for d in descriptions for name in d.coefficients} - set(shared)):
        notes.append(f"Coefficients that differ between files are not kept: {', '.join(varying)}.")
    return first.replace(coefficients=shared), notes


def _difference(a: Description, b: Description) -> tuple[str, object, object] | None:
    if a.field_names != b.field_names:
        return "the fields", list(a.field_names), list(b.field_names)
    if a.grid.shape != b.grid.shape:
        return "a grid of", a.grid.shape, b.grid.shape
    if not math.isclose(a.dt, b.dt, rel_tol=1e-3):
        return "dt", a.dt, b.dt
    if a.grid.boundary != b.grid.boundary:
        return "the boundaries", a.grid.boundary, b.grid.boundary
    for ours, theirs in zip(a.fields, b.fields, strict=True):
        if not _same_points(a.grid, ours.offset, b.grid, theirs.offset):
            return f"'{ours.name}' at other points, in", a.grid.domain, b.grid.domain
    return None


def _same_points(a: Grid, at_a: tuple[float, ...], b: Grid, at_b: tuple[float, ...]) -> bool:
    return all(
        np.allclose(a.positions(i, at_a[i]), b.positions(i, at_b[i]), 0, 1e-2 * a.spacing[i])
        for i in range(a.ndim)
    )
