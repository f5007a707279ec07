"""Physics diagnostics that need no ground truth: energy spectra, divergence and conservation."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.evaluation.metrics import counted, mean_square, ratio
from pdeloom.fields.description import Description, Grid
from pdeloom.fields.masks import mean

Frames = Float[Tensor, "batch field *grid"]


def wavenumber_step(grid: Grid) -> float:
    """The width of a spectrum's shells: the wavenumber of one wave across the longest side."""
    return 2 * math.pi / max(high - low for low, high in grid.domain)


def energy_spectrum(frames: Frames, grid: Grid) -> Float[Tensor, "batch field shell"]:
    """Shell n holds the modes whose |k| is nearest n steps. All sum to half the mean square."""
    dims, squares = tuple(range(2, frames.ndim)), frames.new_zeros(())
    for dim, spacing, wraps in zip(dims, grid.spacing, grid.periodic, strict=True):
        if not wraps:
            # Mirroring avoids the spectral leakage from a jump at a non-periodic boundary.
            frames = torch.cat([frames, frames.flip(dim)], dim)
        k = 2 * math.pi * torch.fft.fftfreq(frames.shape[dim], spacing, dtype=frames.dtype)
        squares = squares[..., None] + k.to(frames.device) ** 2
    shells = (squares.sqrt() / wavenumber_step(grid) + 0.5 + 1e-9).long().flatten()
    energy = torch.fft.fftn(frames, dim=dims, norm="forward").abs().square().flatten(2) / 2
    return energy.new_zeros(*energy.shape[:2], int(shells.max()) + 1).index_add_(2, shells, energy)


def by_quantity(values: Float[Tensor, "field ..."], source: Description) -> dict[str, Tensor]:
    """Values by name: one for each scalar field, and the sum of the components for each vector."""
    found: dict[str, Tensor] = {}
    for field, value in zip(source.fields, values, strict=True):
        name = field.vector or field.name
        found[name] = value + found.get(name, 0)
    return found


def divergence_error(frames: Frames, source: Description) -> Float[Tensor, " batch"]:
    """h·max|div| over the vector's RMS, for the worst of the divergence-free vectors."""
    grid, errors = source.grid, []
    inside = (..., *(slice(None) if wraps else slice(1, -1) for wraps in grid.periodic))
    for vector in source.divergence_free:
        members, total = source.components(vector), torch.zeros_like(frames[:, 0])
        offsets = [source.fields[member].offset for member in members]
        for axis, member in enumerate(members):
            here, places = frames[:, member], [offset[axis] for offset in offsets]
            ahead, behind = here.roll(-1, axis + 1), here.roll(1, axis + 1)
            if min(places) == max(places):
                change = (ahead - behind) / 2
            else:
                change = here - behind if places[axis] > min(places) else ahead - here
            total += change / grid.spacing[axis]
        peak = total[inside].abs().flatten(1).amax(1) * min(grid.spacing)
        errors.append(ratio(peak, mean_square(frames[:, members].flatten(1)).sqrt()))
    return torch.stack(errors).amax(0).nan_to_num(torch.inf, torch.inf)


def drift(
    frames: Frames, start: Frames, source: Description, weights: Tensor | None = None
) -> Float[Tensor, " batch"]:
    """The change of a conserved field's mean over its RMS, for the worst of those fields."""
    conserved = [index for index, field in enumerate(source.fields) if field.conserved]
    now, then = frames[:, conserved].flatten(2), start[:, conserved].flatten(2)
    valid = counted(then, weights)
    size = torch.maximum(mean_square(now, valid), mean_square(then, valid)).sqrt()
    change = ratio(mean(now - then, valid).abs(), size)
    return torch.where(size.isinf(), size, change).amax(1)
