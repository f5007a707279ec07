import numpy as np
import pytest

import pdeloom
from pdeloom.data.generation import generate
from pdeloom.data.recipe import Recipe
from pdeloom.evaluation.evaluate import evaluate
from tests.evaluation.models import untrained


def recipe(viscosity, **more):
    source = {
        "equation": "ns_vorticity",
        "grid": [8, 8],
        "dt": 0.5,
        "frames": 3,
        "train": 4,
        "test": 1,
    }
    source |= {"coefficients": {"viscosity": viscosity}, **more}
    return Recipe.parse({"name": "r", "sources": {"w": source}}, "test")


def test_each_trajectory_is_solved_with_the_coefficient_that_it_stores(tmp_path):
    dataset = generate(recipe({"low": 1e-3, "high": 1e-1}), tmp_path / "a")
    source = dataset.source("w").description
    assert (source.input_names, list(source.coefficients)) == (
        ("viscosity",),
        ["forcing_amplitude"],
    )
    assert len({inputs["viscosity"] for inputs in dataset.inputs()}) == 5
    for run, inputs in zip(dataset.trajectories(), dataset.inputs(), strict=True):
        solved = pdeloom.solve("ns_vorticity", run[0], times=[0, 0.5, 1], **inputs)
        np.testing.assert_allclose(run, solved, atol=1e-5)
    fixed = generate(recipe(0.02), tmp_path / "b")
    np.testing.assert_array_equal(fixed.trajectories()[3][0], dataset.trajectories()[3][0])

    # A model of the range takes its parameter from the coefficient of other data.
    model, run = untrained([source], history=1, horizon=2), fixed.trajectories(split="test")[0]
    error = model.rollout(run[:1], 2, inputs={"viscosity": 0.02}) - run[1:]
    assert evaluate(model, fixed.sources.values())["w"].rmse == pytest.approx(
        np.sqrt((error**2).mean()), 1e-5
    )


@pytest.mark.parametrize(("ends", "middle"), [([1e-4, 1e-2], 1e-3), ([1e-3, 3e-3], 2e-3)])
def test_a_range_of_decades_is_sampled_log_uniformly(ends, middle):
    source = recipe(ends).sources["w"]
    drawn = [own["viscosity"] for own in source.parameters(0, "train", range(400))]
    assert ends[0] < min(drawn) < max(drawn) < ends[1]
    assert np.mean(np.array(drawn) < middle) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("viscosity", "message"),
    [([-1, 0.5], "greater than or equal to 0"), ([2, 1], "must be below"), ([1], "write a range")],
)
def test_a_bad_range_is_refused(viscosity, message):
    with pytest.raises(pdeloom.UsageError, match=message):
        recipe(viscosity)


def test_long_trajectories_extend_the_short_ones(tmp_path):
    short, long = (
        generate(recipe(0.01, **more), tmp_path / str(len(more))).trajectories()
        for more in ({}, {"long": {"share": 0.25, "frames": 7}})
    )
    assert [len(run) for run in long] == [3, 3, 3, 7, 3]
    np.testing.assert_array_equal([run[:3] for run in long], list(short))
