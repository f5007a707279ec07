import numpy as np
import pytest

from tests.files import STX, TIMES, TX, X, advected, netcdf


def shared_frames(dataset):
    held = [
        {frame.tobytes() for run in dataset.trajectories(split=split) for frame in run}
        for split in ("train", "validation", "test")
    ]
    assert all(held)
    return sum(map(len, held)) - len(set.union(*held))


def test_an_absurd_value_stops_the_import_as_nan_does(load, refusal, tmp_path):
    u = advected(10)
    u[7, 5, 3] = 1e30
    path = netcdf(tmp_path / "a.nc", {"u": (STX, u), "c": ("sample", np.arange(10.0))})
    assert "Absurd value in trajectory 7, frame 5" in refusal(path)
    got = load(path, "--drop-non-finite")
    assert [inputs["c"] for inputs in got.dataset.inputs()] == [0, 1, 2, 3, 4, 5, 6, 8, 9]
    assert got.values.max() < 10
    assert load(path, "--keep-absurd").kinds >= {"absurd"}


@pytest.mark.parametrize("stride", [1, 11])
def test_sliding_windows_are_split_without_a_shared_frame(cli, load, tmp_path, stride):
    run = advected(1, np.arange(30 * stride + 12) / 100)[0]
    windows = np.stack([run[at * stride : at * stride + 12] for at in range(30)])
    np.savez(tmp_path / "a.npz", u=np.random.default_rng(0).permutation(windows), t=TIMES, x=X)
    got = load(tmp_path / "a.npz")
    assert "leakage" in got.kinds
    assert shared_frames(got.dataset) == 0
    assert "leakage" not in {
        one["kind"] for one in cli.json("inspect", got.result["uri"])["findings"]
    }


@pytest.fixture
def branches(tmp_path):
    times = np.arange(30) / 10
    for seed, name in enumerate("ab", 1):
        apart = np.maximum(times - 1.5, 0)[:, None] * advected(1, times, seed=seed)[0]
        netcdf(tmp_path / f"{name}.nc", {"u": (TX, advected(1, times)[0] + apart)}, time=times)
    return tmp_path / "a.nc", tmp_path / "b.nc"


def test_runs_with_a_common_past_are_split_without_it(load, branches):
    got = load(*branches)
    assert "leakage" in got.kinds
    assert shared_frames(got.dataset) == 0


def test_leakage_that_remains_is_repeated_by_train_and_evaluate_and_on_the_card(
    cli, load, branches
):
    import pdeloom
    from pdeloom.tracking.model_card import card_markdown

    data = load(branches[0], "--test", branches[1]).result["uri"]
    trained = cli.json(
        "train", "lnop-quick", "engine=plain", "steps=2", "register_model=false", "--data", data
    )
    scored = cli.json("evaluate", trained["model"], "--data", data)
    card = card_markdown(pdeloom.load(trained["model"]).model_config, "1")
    for told in (" ".join(trained["warnings"]), " ".join(scored["warnings"]), card):
        assert "16 test frames also occur in another split" in told


def test_a_common_initial_state_is_no_leakage(load, tmp_path):
    speeds = np.arange(1, 11) / 20
    u = np.concatenate([advected(1, speed=speed) for speed in speeds])
    got = load(netcdf(tmp_path / "a.nc", {"u": (STX, u), "c": ("sample", speeds)}))
    assert (got.kinds, len(got.members("train"))) == (set(), 8)
