"""MATLAB files up to v7, whose variables can only be read whole."""

import math

from scipy.io import loadmat, whosmat

from pdeloom.importers.arrays import Array, Container, check_claim

_ITEM_BYTES = {"double": 8, "single": 4, "logical": 1} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def open_matlab(path: str, stored: int) -> Container:
    sizes = {
        name: math.prod(shape) * _ITEM_BYTES[kind]
        for name, shape, kind in whosmat(path, appendmat=False)
        if kind in _ITEM_BYTES
    }
    check_claim("its list of variables", sum(sizes.values()), stored)
    loaded = loadmat(path, appendmat=False, variable_names=list(sizes))
    return Container("mat", {name: Array.of(name, loaded[name]) for name in sizes})
