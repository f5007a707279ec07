"""Advection and diffusion round a disc whose place and mesh differ in every run, by scikit-fem.

A potential flow enters a 2 x 1 channel on the left, and carries blobs of dye past the disc.
"""

from pathlib import Path

import numpy as np
import skfem
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay
from skfem.helpers import dot, grad
from skfem.models import laplace, mass

FRAMES, DT, SUBSTEPS, DIFFUSIVITY, SPACING = 16, 0.05, 4, 0.01, 0.04


def mesh_round(
    centre: np.ndarray, radius: float, h: float, random: np.random.Generator
) -> skfem.MeshTri:
    lines = [np.linspace(0, side, round(side / h) + 1) for side in (2, 1)]
    points = np.stack(np.meshgrid(*lines), -1).reshape(-1, 2)
    points += random.uniform(-0.3 * h, 0.3 * h, points.shape) * ((points > 0) & (points < [2, 1]))
    # The rim is twice as fine as the rest.
    angles = np.linspace(0, 2 * np.pi, round(4 * np.pi * radius / h), endpoint=False)
    rim = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    points = np.concatenate(
        [rim, points[np.linalg.norm(points - centre, axis=1) > radius + 0.4 * h]]
    )
    cells = Delaunay(points).simplices
    return skfem.MeshTri(points.T.copy(), cells[(cells >= len(rim)).any(1)].T.copy())


def solved(seed: int, h: float = SPACING) -> dict[str, np.ndarray]:
    """The same seed gives the same problem at any spacing."""
    random = np.random.default_rng(seed)
    centre, radius = random.uniform([0.6, 0.3], [1.3, 0.7]), random.uniform(0.1, 0.2)
    blobs = random.uniform([0.25, 0.1, 0.08, 0.5], [1.1, 0.9, 0.16, 1], (4, 4))
    basis = skfem.Basis(mesh := mesh_round(centre, radius, h, random), skfem.ElementTriP1())
    (x, y), stiffness, weights = mesh.p, laplace.assemble(basis), mass.assemble(basis)
    potential = skfem.solve(
        *skfem.condense(stiffness, x=x.copy(), D=np.flatnonzero((x == 0) | (x == 2)))
    )
    carried = skfem.BilinearForm(lambda u, v, w: dot(grad(w.flow), grad(u)) * v)
    operator = DIFFUSIVITY * stiffness + carried.assemble(basis, flow=basis.interpolate(potential))
    free, half = np.flatnonzero(x > 0), DT / SUBSTEPS / 2
    implicit = splu((weights + half * operator)[free][:, free].tocsc())
    explicit = (weights - half * operator)[free][:, free]
    dye = sum(a * np.exp(-((x - p) ** 2 + (y - q) ** 2) / (2 * s**2)) for p, q, s, a in blobs)
    frames = [dye * np.tanh(x / 0.1)]
    for _ in range(FRAMES):
        frames.append(frames[-1].copy())
        for _ in range(SUBSTEPS):
            frames[-1][free] = implicit.solve(explicit @ frames[-1][free])
    # The first state does not meet the walls' condition.
    return {"dye": np.stack(frames[1:]), "points": mesh.p.T, "cells": mesh.t.T}


def write_runs(folder: Path, seeds: range, h: float = SPACING) -> Path:
    folder.mkdir(parents=True)
    for seed in seeds:
        np.savez(folder / f"run{seed}.npz", **solved(seed, h))
    return folder
