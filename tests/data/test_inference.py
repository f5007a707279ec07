"""Totals and bounds are inferred only from evidence that chance would not give."""

import numpy as np
import pytest

import pdeloom
from tests.files import STX, TIMES, TX, X, advected, netcdf

LEVELS = np.linspace(1, 2, 12)[:, None, None]


def imported(folder, variables, **options):
    file = netcdf(folder / "u.nc", variables, **options.pop("coordinates", {}))
    (reader,) = pdeloom.import_data(file, folder / "data", **options).sources.values()
    return reader.description.fields[0], " ".join(reader.source.origin["notes"])


def test_totals_that_differ_and_stay_are_conserved(tmp_path):
    field, notes = imported(tmp_path, {"u": (STX, LEVELS + advected(12))})
    assert (field.conserved, field.inferred) == (True, ("conserved",))
    assert "Every split keeps the total of u" in notes


@pytest.mark.parametrize("level", [0, 5])
def test_totals_that_are_all_alike_are_only_proposed(tmp_path, level):
    """A decay towards that level would leave them as they are."""
    decaying = level + advected(12) * 0.9 ** np.arange(12)[:, None]
    field, notes = imported(tmp_path, {"u": (STX, decaying)})
    assert not field.conserved
    assert "pass --conserved u" in notes


@pytest.mark.parametrize(
    ("inputs", "conserved"),
    [
        ({"f": (("sample", "x"), advected(12, seed=1)[:, 0])}, False),
        ({name: ("sample", np.arange(12.0)) for name in ("inflow", "outflow")}, False),
        ({"f": (("sample", "x"), (LEVELS + advected(12, seed=1))[:, 0])}, True),
        ({"speed": ("sample", np.arange(12.0))}, True),
    ],
    ids=["zero mean", "equal flows", "free mean", "parameter"],
)
def test_the_inputs_must_have_had_the_chance_to_change_a_total(tmp_path, inputs, conserved):
    field, notes = imported(tmp_path, {"u": (STX, LEVELS + advected(12))} | inputs)
    assert field.conserved == conserved
    assert (f"the inputs ({', '.join(inputs)}) never vary" in notes) != conserved


def test_a_total_that_drifts_only_in_the_test_split_is_not_even_proposed(tmp_path):
    times = np.arange(100) / 10
    values = 1 + advected(times=times)[0] + np.maximum(times - 9.2, 0)[:, None]
    field, notes = imported(tmp_path, {"u": (TX, values)}, coordinates={"time": times})
    assert not field.conserved
    assert "--conserved" not in notes


def test_a_bound_that_the_test_split_breaks_is_not_inferred(tmp_path):
    dye = np.maximum(advected(12), 0)
    test = netcdf(tmp_path / "held-out.nc", {"u": (STX, dye[:2, ::-1] - 0.01)})
    assert imported(tmp_path / "a", {"u": (STX, dye)})[0].bounds == (0, None)
    assert imported(tmp_path / "b", {"u": (STX, dye)}, test=test)[0].bounds == (None, None)


@pytest.mark.parametrize("cells_per_frame", [1, 0.37])
@pytest.mark.parametrize("points", [16, 4096])
def test_the_crest_of_a_wave_is_no_bound(tmp_path, points, cells_per_frame):
    x, starts = np.arange(points) / points, np.arange(12)[:, None, None]
    values = np.cos(2 * np.pi * (x - (starts + cells_per_frame * 10 * TIMES[:, None]) / 16))
    field, _ = imported(tmp_path, {"u": (STX, values)}, coordinates={"x": x})
    assert field.bounds == (None, None)


def test_a_value_held_at_a_wall_or_in_an_obstacle_is_no_bound(tmp_path):
    field, _ = imported(tmp_path, {"u": (STX, (5 + advected(12)) * (X > 0.3))})
    assert field.bounds == (None, None)


def test_a_field_that_saturates_has_both_bounds_in_any_units(tmp_path):
    field, _ = imported(tmp_path, {"u": (STX, 273 + 100 * (5 * advected(12)).clip(0, 1))})
    assert field.bounds == (273, 373)
