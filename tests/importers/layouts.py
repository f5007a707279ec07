"""Fixture data in which every axis has its own length and every value says where it belongs."""

import h5py
import numpy as np

N, T, X, Y = 3, 7, 6, 5
TIMES = 0.25 * np.arange(T)
XS, YS = (np.arange(X) + 0.5) / X, -1 + 2 * (np.arange(Y) + 0.5) / Y


def coded(fields=1, ndim=2, samples=N):
    """[sample, time, field, x(, y)], whose decimal digits are those indices."""
    n, t, f, x, y = np.ogrid[:samples, :T, :fields, :X, :Y]
    values = (10_000 * (n + 1) + 1000 * t + 100 * f + 10 * x + y).astype(np.float32)
    return values if ndim == 2 else values[..., 0]


def waves(count=20, frames=12, points=32, seed=0):
    """Distinct periodic trajectories [sample, time, x]."""
    random = np.random.default_rng(seed)
    size, phase = random.normal(size=(2, count, 1, 1, 4))
    t, x, k = np.ogrid[:frames, :points, 1:5]
    return (size * np.sin(2 * np.pi * k * (x / points - t / 50) + 9 * phase)).sum(-1).astype("f4")


def write_hdf5(path, arrays, attrs=None, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **settings)
        for name, entries in (attrs or {}).items():
            if name not in file:
                file.create_group(name)
            file[name].attrs.update(entries)
    return path


def write_mat73(path, arrays, **settings):
    """Arrays given in MATLAB's shapes."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            values = np.atleast_2d(values).T
            if np.iscomplexobj(values):
                values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
            file.create_dataset(name, data=values, **settings).attrs["MATLAB_class"] = b"double"
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def write_comsol(path, points, columns, separator="   "):
    """`columns` maps each column's label to its value at every point."""
    ndim = points.shape[1]
    header = [f"Dimension: {ndim}", f"Nodes: {len(points)}", "Description: 因变量 u"]
    header.append(separator.join([*"XYZ"[:ndim], *columns]))
    rows = zip(*points.T, *columns.values(), strict=True)
    lines = [separator.join(str(v).strip("()").replace("j", "i") for v in row) for row in rows]
    path.write_bytes("\r\n".join([*(f"% {line}" for line in header), *lines, ""]).encode())
    return path
