"""From a NetCDF file to an optimised parameter, by gradients through the emulator.

Which diffusivity leaves half of a sine wave of heat after one unit of time? It is ln 2 = 0.693.
"""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import torch
import xarray as xr

import pdeloom

X, TIMES = np.arange(32) * np.pi / 16, np.arange(11) / 10


def simulate(file: Path, runs: int = 64) -> None:
    """Stands in for your solver."""
    random, k = np.random.default_rng(0), np.arange(1, 3)[:, None, None]
    diffusivity = random.uniform(0.2, 1.2, (runs, 1, 1, 1))
    height, phase = random.uniform(-1.3, 1.3, (2, runs, 2, 1, 1))
    waves = height / k**2 * np.sin(k * X + 3 * phase) * np.exp(-diffusivity * k**2 * TIMES[:, None])
    arrays = {
        "u": (("run", "time", "x"), waves.sum(1)),
        "diffusivity": ("run", diffusivity.ravel()),
    }
    xr.Dataset(arrays, {"time": TIMES, "x": X}).to_netcdf(file)


def main() -> None:
    folder = Path(mkdtemp(prefix="design-study-", dir="."))
    simulate(folder / "heat.nc")
    data = pdeloom.import_data(folder / "heat.nc", folder / "data", boundary="periodic")
    result = pdeloom.train("lnop-quick", data, history=1, steps=400, engine="plain", name="heat")
    model = pdeloom.load(result.model)

    start = torch.tensor(np.sin(X), dtype=torch.float32)[None, None]
    diffusivity = torch.tensor(0.4, requires_grad=True)
    optimizer = torch.optim.SGD([diffusivity], lr=1.5)
    for _ in range(15):
        optimizer.zero_grad()
        frames = model.rollout(start, 10, inputs={"diffusivity": diffusivity})
        (frames[-1].max() - 0.5).square().backward()
        optimizer.step()
    print(f"Model: {result.model}\nBest diffusivity {diffusivity.item():.3f}")


if __name__ == "__main__":
    main()
