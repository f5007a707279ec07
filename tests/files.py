"""Users' files with named axes, made from waves whose every value is known."""

import numpy as np
import xarray as xr

STX, TX = ("sample", "time", "x"), ("time", "x")
TIMES, X = np.arange(12) / 10, np.arange(16) / 16


def advected(count=1, times=TIMES, speed=0.137, seed=0):
    """[sample, time, x] of three modes that move at `speed`, one for all or one for each."""
    random, k = np.random.default_rng(seed), np.arange(1, 4)[:, None, None]
    size, phase = random.normal(size=(2, count, 3, 1, 1))
    moved = X - np.reshape(speed, (-1, 1, 1, 1)) * np.asarray(times, float)[:, None]
    return (size / k * np.sin(2 * np.pi * k * moved + phase)).sum(1)


def netcdf(path, variables, **coordinates):
    path.parent.mkdir(parents=True, exist_ok=True)
    xr.Dataset(variables, {"time": TIMES, "x": X} | coordinates).to_netcdf(path, engine="h5netcdf")
    return path


def study(count=10, seed=0):
    """One input of each kind, and a hole that lies elsewhere in each trajectory."""
    random = np.random.default_rng(seed)
    u = advected(count, seed=seed)
    u[np.arange(count), :, 3 + np.arange(count) % 5] = np.nan
    variables = {
        "u": (STX, u, {"units": "K"}),
        "kappa": ("sample", np.geomspace(1e-4, 1e-1, count)),
        "depth": (("sample", "x"), random.uniform(1, 2, (count, 16))),
        "q": (("sample", "time"), random.normal(size=(count, 12))),
        "wind": (STX, advected(count, seed=seed + 1)),
    }
    return xr.Dataset(variables, {"time": TIMES, "x": X})


def ocean(frames=40):
    """One record with dates, y before x and descending, a large level, and land."""
    lat, lon = np.linspace(60, 10, 6), np.arange(8) * 45.0
    phase = np.radians(lon) - 0.3 * np.arange(frames)[:, None, None] + lat[:, None] / 20
    dims, dates = ("date", "lat", "lon"), xr.date_range("2020-02-27", periods=frames, freq="6h")
    record = xr.Dataset(
        {
            "msl": (dims, 101325 + 800 * np.sin(phase), {"units": "Pa", "long_name": "pressure"}),
            "u": (dims, np.cos(phase), {"units": "m s-1"}),
        },
        {"date": dates, "lat": ("lat", lat, {"units": "degrees_north"}), "lon": lon},
    ).astype("f4")
    return record.where((record.lat < 35) | (record.lon > 100))
