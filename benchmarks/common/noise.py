"""A dataset of noise, for where the values do not matter."""

import numpy as np

from pdeloom.data.recipe import read_recipe
from pdeloom.data.writer import write_arrays


def write_noise(uri: str, megabytes: int) -> None:
    source = read_recipe("lnop-mix-paper").sources["ns_vorticity"].description()
    count = megabytes * 2**20 // (20 * 64 * 64 * 4)
    frames = np.random.default_rng(0).standard_normal((count, 20, 1, 64, 64), np.float32)
    write_arrays(uri, [(source, {"train": frames})])
