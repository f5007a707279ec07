import pytest

from pdeloom import open_dataset
from pdeloom.data.generation import generate
from pdeloom.data.recipe import read_recipe

SMALL = [
    f"sources.{source}.{setting}"
    for source in ("ns_vorticity", "shallow_water", "burgers", "reaction_diffusion")
    for setting in ("train=5", "validation=1", "test=1", "frames=3", "per_shard=3", "refine=2")
]


@pytest.mark.integration
@pytest.mark.parametrize("workers", [1, 2])
def test_any_number_of_workers_makes_the_bytes_that_one_process_does(cli, tmp_path, workers):
    alone = generate(read_recipe("lnop-mix-quick", SMALL), tmp_path / "alone")
    arguments = ["lnop-mix-quick", "--out", tmp_path / "ray", "--workers", workers, *SMALL]
    assert cli.json("generate", *arguments, fresh=True)["digest"] == alone.digest
    pairs = zip(open_dataset(tmp_path / "ray").trajectories(), alone.trajectories(), strict=True)
    assert all(one.tobytes() == other.tobytes() for one, other in pairs)


def test_a_finished_dataset_is_reported_and_another_recipe_refused(cli, tmp_path):
    dataset = generate(read_recipe("lnop-mix-quick", SMALL), tmp_path / "data")
    arguments = ["generate", "lnop-mix-quick", "--out", tmp_path / "data", *SMALL]
    assert cli.json(*arguments)["digest"] == dataset.digest
    assert "--overwrite" in cli.refusal(*arguments, "seed=1")


def test_an_unknown_recipe_is_refused(cli, tmp_path):
    assert "Did you mean 'ks-quick'" in cli.refusal("generate", "ks-quik", "--out", tmp_path)
