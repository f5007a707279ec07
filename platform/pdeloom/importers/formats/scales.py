"""HDF5 groups whose arrays have dimension scales, as Dedalus writes them."""

from dataclasses import replace

from pdeloom.importers.arrays import Array, Container
from pdeloom.importers.formats import named
from pdeloom.importers.formats.contents import FileContents
from pdeloom.importers.options import ImportOptions, role_of


def read(file: Container, options: ImportOptions) -> list[FileContents]:
    """As a file with named dimensions, whose coordinates are the scales."""
    arrays: dict[str, Array] = {}
    for path, array in file.arrays.items():
        if not any(array.scales):
            continue
        dims = []
        for axis, attached in enumerate(array.scales):
            scales = [file[name] for name in attached if name in file]
            # Dedalus attaches its iteration and its wall time to the time axis too.
            scale = min(scales, key=lambda one: _name(one) != "sim_time", default=None)
            label = array.dims[axis] if array.dims else ""
            if array.shape[axis] == 1 and not role_of(label):
                dims.append(f"_{axis}")
            elif scale is None:
                dims.append(label or "component" + "_" * axis * ("component" in dims))
            else:
                dims.append(label or _name(scale).replace("sim_time", "time"))
                arrays[dims[-1]] = replace(
                    scale, name=dims[-1], dims=(dims[-1],), is_coordinate=True
                )
        short = path.rpartition("/")[2]
        name = path if short in arrays else short
        arrays[name] = replace(file[path], name=name, dims=tuple(dims))
    keys = [key.rpartition("/")[2] if key not in arrays else key for key in options.key]
    if not arrays or not set(keys) <= set(arrays):
        return []
    readings = named.read(
        Container("xarray", arrays, {"": file.attrs[""]}), options.replace(key=keys)
    )
    file.taken |= {
        n for n, array in file.arrays.items() if array.text("CLASS") == "DIMENSION_SCALE"
    }
    for reading in readings:
        reading.format = "HDF5 with dimension scales"
    return readings


def _name(scale: Array) -> str:
    return scale.text("NAME") or scale.name.rpartition("/")[2]
