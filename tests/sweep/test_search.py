"""The parts of a sweep that decide: the space, the proposals, ASHA and the Pareto front."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdeloom.launch.request import make_request
from pdeloom.sweep.asha import is_cut, rung_steps
from pdeloom.sweep.ledger import Trial
from pdeloom.sweep.report import pareto_front, pareto_picture, trials_csv
from pdeloom.sweep.request import make_sweep_request
from pdeloom.sweep.settings import SweepSettings
from pdeloom.training.plan import Typed
from tests.models.hre_support import conserving, dataset_of
from tests.support import describe, wave_dataset


def trial(number, score, cost=1.0, state="finished", **more):
    usual = {"params": {"seed": number}, "rungs": [score]}
    return Trial(
        number=number,
        score=score,
        mflop_per_step=cost,
        ms_per_step=cost,
        state=state,
        **usual | more,
    )


def request_of(*overrides, **flags):
    return make_sweep_request("sweep-hre-quick", Typed(overrides=overrides, flags=flags))


def all_proposals(request, error_of=lambda params: 1.0):
    trials = []
    while len(trials) < request.settings.trials and (new := request.search.propose(trials)):
        trials.append(new.replace(state="finished", score=error_of(new.params)))
    return trials


def test_every_valid_combination_is_proposed_once_and_no_other():
    space = "space={model.factor: [2, 4, 8], model.encoder_factor: [1, 2, 4]}"
    request = request_of(space, "trials=20")
    found = [tuple(trial.params.values()) for trial in all_proposals(request)]
    assert sorted(found) == [(2, 1), (4, 1), (4, 2), (8, 1), (8, 2), (8, 4)]
    assert request.base.config.validation_factor == 8


def test_the_default_space_fits_the_data_and_its_common_grid_is_coarser_than_all(tmp_path):
    dataset_of(tmp_path / "data", [conserving((96,))])
    request = request_of("space.model.latents=[2]", data=str(tmp_path / "data"))
    expected = {"model.latents": [2], "model.factor": [2, 3, 4], "model.encoder_factor": [1, 2]}
    assert request.settings.space == expected
    assert request.base.config.validation_factor == 12


def test_a_cost_limit_keeps_dear_models_from_starting():
    space = "space={model.factor: [8, 16, 32]}"
    costs = {t.params["model.factor"]: t.mflop_per_step for t in all_proposals(request_of(space))}
    assert costs[8] == pytest.approx(2 * costs[16])
    limited = all_proposals(request_of(space, f"max_mflop={1.5 * costs[16]}"))
    assert {trial.params["model.factor"] for trial in limited} == {16, 32}


def test_the_key_that_decides_the_error_is_the_most_important():
    space = "space={seed: {low: 0, high: 9}, optimizer.lr: {low: 1e-4, high: 1, log: true}}"
    request = request_of(space, "trials=16", "minimise=error")
    trials = all_proposals(request, lambda params: params["optimizer.lr"])
    assert request.search.importances(trials)["optimizer.lr"] > 0.5


def test_the_first_cut_comes_after_the_four_step_stage():
    config = make_request("hre-ks-quick", Typed(overrides=("steps=100",))).config
    assert rung_steps(config, 4) == [60, 85]
    assert rung_steps(config, None) == []


@pytest.mark.parametrize(("score", "cut"), [(0.5, False), (1.5, False), (2.5, True), (None, True)])
def test_the_better_half_goes_on(score, cut):
    rivals = [trial(number, number) for number in (1, 2, 3)]
    assert is_cut(trial(0, score), rivals, SweepSettings()) == cut


@pytest.mark.parametrize(("minimise", "cut"), [("error", True), ("error_and_cost", False)])
def test_losing_to_a_dearer_model_cuts_only_if_cost_is_no_objective(minimise, cut):
    assert is_cut(trial(0, 2), [trial(1, 1, cost=5)], SweepSettings(minimise=minimise)) == cut


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, unique=True))
def test_the_front_is_what_nothing_dominates(points):
    trials = [trial(number, *point) for number, point in enumerate(points)]
    front = pareto_front([*trials, trial(99, 0.1, 0.1, "cut")])
    free = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]
    assert [(t.score, t.mflop_per_step) for t in front] == sorted(free, reverse=True)


def test_a_users_text_stays_text():
    trials = [trial(0, 1, params={r"weights.$\x$": r"=1+$\y$"})]
    assert list(csv.reader(trials_csv(trials).decode().splitlines()))[1][1] == r"'=1+$\y$"
    assert pareto_picture(trials, [], {r"weights.$\x$": 1}, r"$\z$").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["space.model.factor=[16, 7]"], "does not divide"),
        (["space={model.factor: [4], model.encoder_factor: [2, 4]}"], "must be below"),
        (["space={stages.4.rollout: [16, 200]}"], "needs 201 frames"),
        (["space={model.latent: [4]}"], "Did you mean 'latents'"),
        (["space={horizon: [4, 8]}"], "all trials share"),
        (["space={seed: 3}"], "list of choices"),
        (["space={seed: {low: 3, high: 1}}"], "must be below"),
        (["trails=3"], "Did you mean 'trials'"),
        (["max_mflop=0.001", "space={seed: [1]}"], "the cheapest combination costs"),
        (["model.type=munet"], "is for HRE"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(cli, home, words, message):
    assert message in cli.refusal("sweep", "sweep-hre-quick", *words)
    assert not home.exists()


def test_data_without_a_validation_split_are_refused(cli, tmp_path):
    wave_dataset(tmp_path / "data", [describe("line", (16,))], sizes=(4, 0, 2))
    message = cli.refusal("sweep", "sweep-hre-quick", "--data", tmp_path / "data")
    assert "no validation split" in message


def test_trials_that_all_score_alike_still_have_importances():
    request = request_of("space={seed: [0, 1, 2, 3], model.latents: [4]}")
    shares = request.search.importances(all_proposals(request))
    assert sum(shares.values()) == pytest.approx(1)
