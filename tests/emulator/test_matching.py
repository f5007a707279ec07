import pytest

from pdeloom.emulator.matching import match
from pdeloom.fields.description import Grid, Input, PointSet
from tests.support import describe


def kinds(given, known):
    return [difference.kind for difference in match(given, known).differences]


@pytest.mark.parametrize(
    ("ours", "theirs", "same"),
    [
        ("1/s", "s-1", True),
        ("m s**-1", "meter second-1", True),
        ("Pa", "N/m^2", True),
        ("PSU", "psu", True),
        ("m s", "ms", False),
        ("K", "degC", False),
        ("mPa", "MPa", False),
        ("psu", "g/kg", False),
    ],
)
def test_units_are_compared_by_their_meaning(ours, theirs, same):
    line = describe("a", (8,))
    given, known = (line.replace(fields=[line.fields[0].replace(units=u)]) for u in (ours, theirs))
    assert kinds(given, known) == ([] if same else ["units"])


def on_mesh(side, varied=False):
    grid = Grid.of_points(9, PointSet(extent=((0, side), (0, side))))
    inputs = [Input(name=name, offset=(0.5,), per_trajectory=varied) for name in grid.geometry]
    return describe("a", (9,)).replace(grid=grid, inputs=inputs)


@pytest.mark.parametrize("varied", [False, True])
def test_a_mesh_in_other_units_is_another_domain(varied):
    known = on_mesh(1000, varied)
    assert [kinds(on_mesh(side), known) for side in (1, 100, 1e6)] == [["domain"]] * 3
    assert kinds(on_mesh(900), known) == []
    assert kinds(on_mesh(300), known) == ([] if varied else ["domain"])
