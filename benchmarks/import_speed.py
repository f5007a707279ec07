"""Time and memory of `pdeloom import`, audit included, beside reading and hashing the same file.

    python -m benchmarks import_speed [--gigabytes 4] [--folder DIR]
    python -m benchmarks import_speed --snapshots 4000

With --snapshots, it imports that many small .vtu files instead, which needs the extra `mesh`.
It needs 2.5 times the file's size in free disk space, and removes what it writes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import h5py
import numpy as np

READ_AND_HASH = "import hashlib, sys; hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def measure(*arguments: object) -> Cost:
    """The cost of a new Python process, its start included."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        errors = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(errors)
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak)


def waves(random: np.random.Generator, count: int, frames: int, points: int) -> np.ndarray:
    """Distinct, smooth, periodic trajectories [count, time, x]."""
    k = 2 * np.pi * np.arange(1, 4)
    x, t = np.outer(k, np.arange(points) / points), np.outer(np.linspace(0, 1, frames), k)
    phase = t + random.uniform(0, 2 * np.pi, (count, 1, 3))
    weights = np.concatenate([np.cos(phase), np.sin(phase)], -1) * random.normal(size=(count, 1, 6))
    return weights.astype("f4") @ np.concatenate([np.sin(x), np.cos(x)]).astype("f4")


def write_pdebench(path: Path, count: int, frames: int, points: int) -> None:
    random, step = np.random.default_rng(0), max(1, (1 << 21) // (frames * points))
    with h5py.File(path, "w") as file:
        file["x-coordinate"] = (np.arange(points) + 0.5) / points
        file["t-coordinate"] = np.arange(frames + 1) / 100
        tensor = file.create_dataset("tensor", (count, frames, points), "f4")
        for first in range(0, count, step):
            tensor[first : first + step] = waves(random, min(step, count - first), frames, points)


def write_long(path: Path, count: int, frames: int, points: int) -> None:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["x"], file["t"] = np.arange(points) / points, np.arange(frames) / 100
        u = file.create_dataset("u", (count, frames, points), "f4")
        for frame in range(frames):
            u[:, frame] = random.random((count, points), np.float32)


def write_reversed(path: Path, count: int, frames: int, points: int) -> None:
    """As MATLAB v7.3 stores [sample, time, x]: the trajectories are the fastest axis."""
    random = np.random.default_rng(0)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"], file["t"] = np.arange(points)[None] / points, np.arange(frames)[None] / 100
        u = file.create_dataset("u", (points, frames, count), "f4")
        for point in range(points):
            u[point] = random.random((frames, count), np.float32)
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file")


def run(folder: Path, label: str, write: Callable[..., None], *shape: int) -> Cost:
    file, out = folder / "advection.h5", folder / "dataset"
    write(file, *shape)
    # Otherwise the import would wait for this file's own pages to reach the disk.
    with file.open("rb") as written:
        os.fsync(written.fileno())
    plain = measure("-c", READ_AND_HASH, file)
    cost = measure("-m", "pdeloom", "import", file, "--out", out)
    print(
        f"| {label} {shape} | {file.stat().st_size / 1e9:.2f} GB "
        f"| {plain.wall:.1f} s ({plain.cpu:.1f}) | {cost.wall:.1f} s ({cost.cpu:.1f}) "
        f"| {cost.wall / plain.wall:.1f} ({cost.cpu / plain.cpu:.1f}) | {cost.megabytes:.0f} MB |",
        flush=True,
    )
    file.unlink()
    shutil.rmtree(out)
    return cost


def run_snapshots(folder: Path, count: int) -> None:
    """Runs of 100 numbered files on 441 nodes, and the same files through a .pvd for each run."""
    import pyvista

    mesh = pyvista.ImageData(dimensions=(21, 21, 1)).cast_to_unstructured_grid().triangulate()
    runs = waves(np.random.default_rng(0), count // 100, 100, mesh.n_points)
    for number, frames in enumerate(runs):
        (folder / f"runs/{number}").mkdir(parents=True)
        for step, frame in enumerate(frames):
            mesh["u"] = frame
            mesh.save(folder / f"runs/{number}/u_{step:04d}.vtu")
    rows = "".join(f'<DataSet timestep="{n}" file="u_{n:04d}.vtu"/>' for n in range(100))
    for label in ("numbered", "in .pvd series"):
        cost = measure("-m", "pdeloom", "import", folder / "runs", "--out", folder / label)
        print(f"{100 * len(runs)} .vtu files, {label}: {cost.wall:.1f} s ({cost.cpu:.1f} in CPU).")
        for one in (folder / "runs").iterdir():
            (one / "u.pvd").write_text(
                f'<VTKFile type="Collection"><Collection>{rows}</Collection></VTKFile>'
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder", help="Where to put the scratch files.")
    parser.add_argument("--snapshots", type=int, help="A number of .vtu files.")
    arguments = parser.parse_args()
    if arguments.snapshots:
        with TemporaryDirectory(dir=arguments.folder) as scratch:
            run_snapshots(Path(scratch), arguments.snapshots)
        return
    count = max(10, round(arguments.gigabytes * 1e9 / (4 * 201 * 1024), -1))
    count, many = int(count), int(25_000 * arguments.gigabytes)
    print("| file | size | read and hash, wall (CPU) | import, wall (CPU) | ratio | peak memory |")
    print("|---|---|---|---|---|---|")
    with TemporaryDirectory(dir=arguments.folder) as scratch:
        folder = Path(scratch)
        large = [
            run(folder, "PDEBench", write_pdebench, n, 201, 1024) for n in (count // 10, count)
        ]
        small = [run(folder, "PDEBench", write_pdebench, n, 17, 64) for n in (many // 10, many)]
        run(folder, "MATLAB v7.3", write_reversed, count // 2, 201, 1024)
        run(folder, "one trajectory", write_long, 1, 201 * count // 200, 1024 * 100)
    for label, (few, all_) in (("large", large), ("small", small)):
        wall, cpu = all_.wall / few.wall, all_.cpu / few.cpu
        print(f"Ten times the {label} trajectories: {wall:.1f} times the time ({cpu:.1f} in CPU).")


if __name__ == "__main__":
    main()
