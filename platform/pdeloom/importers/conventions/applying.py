"""All the conventions, in the order in which they build on each other."""

from pdeloom.importers.arrays import Container
from pdeloom.importers.conventions.ensembles import as_trajectories
from pdeloom.importers.conventions.geography import fixed_in_place, unwrapped, without_land
from pdeloom.importers.conventions.layers import with_layers
from pdeloom.importers.conventions.staggering import on_one_grid
from pdeloom.importers.options import ImportOptions


def with_conventions(file: Container, options: ImportOptions) -> Container:
    """A file with named dimensions, as one plain grid of trajectories. Any other is unchanged."""
    if file.kind == "xarray":
        steps = (as_trajectories, fixed_in_place, without_land, with_layers, on_one_grid, unwrapped)
        for step in steps:
            file = step(file, options)
    return file
