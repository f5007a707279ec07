from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from threading import Barrier

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pdeloom import UsageError, open_dataset, solve
from pdeloom.base.errors import RunError
from pdeloom.base.presets import presets
from pdeloom.data import shard_task
from pdeloom.data.generation import generate, run_here
from pdeloom.data.recipe import Recipe, read_recipe
from pdeloom.fields.constraints import supported_constraint
from pdeloom.fields.operators import divergence


def shrunk(preset, **changes):
    recipe = read_recipe(preset)
    small = {"refine": 2, "frames": 3, "train": 3, "validation": 1, "test": 2, "per_shard": 2}
    sources = {
        name: source.replace(
            **{"grid": [8] * len(source.grid), "start_time": 0.1, **small, **changes}
        )
        for name, source in recipe.sources.items()
    }
    return recipe.replace(sources=sources)


def arrays(dataset, source=None, split=None):
    return np.stack(list(dataset.trajectories(source, split)))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", presets("recipe"))
def test_every_preset_parses_and_can_be_read_back_from_its_resolved_form(name):
    recipe = read_recipe(name)
    assert recipe.name == name
    assert Recipe.parse(recipe.resolved(), name).digest == recipe.digest


@pytest.mark.parametrize(
    ("preset", "constraint"),
    [
        ("lnop-mix-quick", None),
        ("ks-quick", "flux"),
        ("cd-quick", "flux"),
        ("kf-quick", "curl"),
        ("kfhr-quick", "curl"),
        ("id-quick", "curl"),
    ],
)
def test_stored_fields_have_the_invariants_that_their_description_claims(
    preset, constraint, tmp_path
):
    dataset = generate(shrunk(preset), tmp_path / "data")
    for name, reader in dataset.sources.items():
        description, stored = reader.description, arrays(dataset, name)
        assert stored.shape == (6, 3, *description.frame_shape)
        assert len(np.unique(stored.reshape(6, -1), axis=0)) == 6
        means = stored.reshape(*stored.shape[:3], -1).mean(-1, np.float64)
        conserved = [field.conserved for field in description.fields]
        assert (np.ptp(means, axis=1).max(0)[conserved] < 2e-6).all()
        if description.divergence_free:
            assert divergence(torch.from_numpy(stored), (1, 1)).abs().max() < 1e-5
    assert supported_constraint(description) == constraint


def test_frames_are_the_cell_averages_of_a_finer_solve_at_the_described_times(tmp_path):
    fine, coarse = (
        generate(shrunk("lnop-mix-quick", **changes), tmp_path / str(changes["refine"]))
        for changes in ({"grid": [16, 16], "refine": 1, "start_time": 0}, {"refine": 2})
    )
    description = coarse.source("burgers").description
    times = [0, *(description.start_time + description.dt * np.arange(3))]
    solution = solve("burgers", arrays(fine, "burgers")[:, 0], times, **description.coefficients)
    expected = solution[:, 1:].reshape(6, 3, 1, 8, 2, 8, 2).mean((4, 6))
    assert_allclose(arrays(coarse, "burgers"), expected, atol=1e-6)


def test_a_trajectory_depends_on_its_seed_source_split_and_index_alone(tmp_path):
    recipe = shrunk("ns-1e-3-quick", start_time=0)
    (source,) = recipe.sources.values()
    variants = {
        "base": recipe,
        "resized": shrunk("ns-1e-3-quick", start_time=0, train=5, validation=0, test=3),
        "reseeded": recipe.replace(seed=1),
        "renamed": recipe.replace(sources={"other": source.replace(name="other")}),
    }
    base, resized, *others = (generate(r, tmp_path / name) for name, r in variants.items())
    assert_allclose(arrays(resized, split="train")[:3], arrays(base, split="train"), atol=1e-6)
    assert_array_equal(arrays(resized, split="test")[:2], arrays(base, split="test"))
    starts = np.concatenate([arrays(dataset)[:, 0] for dataset in (base, *others)])
    assert len(np.unique(starts.reshape(18, -1), axis=0)) == 18


@pytest.mark.parametrize(
    ("split", "changes"), [("train", {}), ("test", {"train": 0, "validation": 0})]
)
def test_statistics_come_from_train_or_else_from_what_there_is(split, changes, tmp_path):
    dataset = generate(shrunk("id-quick", **changes), tmp_path / "data")
    stored, statistics = arrays(dataset, split=split), dataset.manifest.sources[0].statistics
    assert_allclose(statistics.std, stored.std((0, 1, 3, 4)), rtol=1e-5)
    change = np.sqrt((np.diff(stored, axis=1) ** 2).mean((0, 1, 3, 4)))
    assert_allclose(statistics.change, change, rtol=1e-5)


def test_a_trajectory_too_large_for_a_batch_is_written_as_it_is_solved(tmp_path, monkeypatch):
    recipe, events = shrunk("id-quick", train=2, validation=0, test=0), []
    batched = generate(recipe, tmp_path / "batched")

    def note(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: events.append(name) or original(*a))

    monkeypatch.setattr(shard_task, "_BATCH_VALUES", {"cpu": 1, "cuda": 1})
    note(shard_task, "coarsen")
    note(shard_task.ShardWriter, "write")
    streamed = generate(recipe, tmp_path / "streamed")
    assert events == ["coarsen", "write"] * 6
    assert_allclose(arrays(streamed), arrays(batched), atol=1e-5)
    changes = (d.manifest.sources[0].statistics.change for d in (streamed, batched))
    assert_allclose(*changes, rtol=1e-5)


def test_an_interrupted_run_continues_and_ends_with_the_same_bytes(tmp_path):
    recipe, solved = shrunk("lnop-mix-quick"), []

    def interrupted(tasks):
        yield from islice(run_here(tasks), 5)
        raise KeyboardInterrupt

    def backwards(tasks):
        solved.extend(tasks)
        return run_here(tasks[::-1])

    with pytest.raises(KeyboardInterrupt):
        generate(recipe, tmp_path / "data", run=interrupted)
    with pytest.raises(UsageError, match="not a dataset"):
        open_dataset(tmp_path / "data")
    next(tmp_path.rglob("*.arrow")).unlink()
    continued = generate(recipe, tmp_path / "data", run=backwards)
    assert len(solved) == 16 - 4
    assert continued.digest == generate(recipe, tmp_path / "whole").digest
    assert len(files(tmp_path / "data")) == 16 + 1


def test_a_finished_dataset_is_returned_and_only_overwrite_replaces_it(tmp_path):
    recipe, place = shrunk("ks-quick"), tmp_path / "data"
    first, before = generate(recipe, place), files(place)
    assert generate(recipe.replace(name="copy"), place, run=None).digest == first.digest
    with pytest.raises(UsageError, match="--overwrite"):
        generate(recipe.replace(seed=1), place)
    assert files(place) == before

    next(place.rglob("*.arrow")).write_bytes(b"damaged")
    assert len(arrays(generate(recipe, place, overwrite=True))) == 6
    assert generate(recipe.replace(seed=1), place, overwrite=True).digest != first.digest
    assert len(files(place)) == len(before)


def test_two_runs_of_one_recipe_into_one_place_both_succeed(tmp_path):
    recipe, both_started = shrunk("cd-quick"), Barrier(2, timeout=30)

    def run(tasks):
        both_started.wait()
        return run_here(tasks)

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: generate(recipe, tmp_path / "data", run=run), range(2))
    torch.set_num_threads(threads)
    assert one.digest == other.digest
    assert_array_equal(arrays(one), arrays(generate(recipe, tmp_path / "alone")))


def test_shards_written_to_another_disk_make_no_dataset(tmp_path):
    def elsewhere(tasks):
        return run_here([replace(task, root=task.root / "another-node") for task in tasks])

    with pytest.raises(RunError, match="all nodes share"):
        generate(shrunk("ks-quick"), tmp_path / "data", run=elsewhere)


def test_a_blow_up_names_its_source(tmp_path):
    with pytest.raises(RunError, match="Source 'ks', train trajectories 0 to 1"):
        generate(shrunk("ks-quick", initial={"amplitude": 1e20}), tmp_path / "data")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian=8", "Did you mean 'train'"),
        ("equation=burger", "Did you mean 'burgers'"),
        ("coefficients.viscosity=1", "Choose from: diffusivity"),
        ("initial.taus=1", "Did you mean 'tau'"),
        ("fields=[h]", "no field 'h'"),
        ("grid=[32]", "2D grid"),
        ("frames=1", "2 or more"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(override, message):
    with pytest.raises(UsageError, match=f"sources.burgers: .*{message}"):
        read_recipe("lnop-mix-quick", [f"sources.burgers.{override}"])
