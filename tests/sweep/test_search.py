"""The parts of a sweep that decide: the space, the sampler, the pruner and the Pareto front."""

import csv
import math

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdeloom.base.storage import Location
from pdeloom.sweep.algorithms import first_pruning_step
from pdeloom.sweep.database import Database
from pdeloom.sweep.heatmap import Heatmap
from pdeloom.sweep.importance import importances
from pdeloom.sweep.report import pareto_front, pareto_picture, trials_csv
from pdeloom.sweep.request import make_sweep_request
from pdeloom.sweep.seeds import leaders, verdict
from pdeloom.sweep.space import trial_request
from pdeloom.sweep.study import SweepStudy, Trial
from pdeloom.training.plan import UserOverrides
from tests.models.hre_support import conserving, dataset_of
from tests.support import describe, wave_dataset


def trial(number, score, cost=1.0, state="finished", **more):
    usual = {"params": {"seed": number}, "mflop_per_step": cost, "ms_per_step": cost}
    return Trial(number=number, score=score, state=state, **usual | more)


def request_of(*overrides, **flags):
    return make_sweep_request("sweep-hre-quick", UserOverrides(overrides=overrides, flags=flags))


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


def test_the_key_that_decides_the_error_is_the_most_important_given_enough_trials():
    space = "space={seed: {low: 0, high: 9}, optimizer.lr: {low: 1e-4, high: 1, log: true}}"
    request = request_of(space, "trials=12")
    trials = all_proposals(request, lambda params: params["optimizer.lr"])
    assert importances(trials, request.settings.space)["optimizer.lr"] > 0.5
    assert importances(trials[:9], request.settings.space) == {}


@pytest.mark.parametrize("sampler", ["grid", "BruteForceSampler", "random", "qmc", "nsga-ii", "gp"])
def test_any_of_optunas_samplers_covers_a_small_space(sampler):
    words = [f"sampler={sampler}", "space={model.factor: [2, 4], model.encoder_factor: [1, 2]}"]
    found = [tuple(trial.params.values()) for trial in all_proposals(request_of(*words))]
    assert sorted(found) == [(2, 1), (4, 1), (4, 2)]


def test_a_sampler_proposes_what_it_does_in_optuna_itself():
    words = ["sampler={type: tpe, seed: 5, n_startup_trials: 2}", "trials=5"]
    request = request_of(*words, "space={optimizer.lr: {low: 0.1, high: 0.9}}")
    ours = all_proposals(request, lambda params: params["optimizer.lr"])
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=5, n_startup_trials=2))
    study.optimize(lambda trial: trial.suggest_float("optimizer.lr", 0.1, 0.9), 5)
    assert [trial.params for trial in ours] == [trial.params for trial in study.trials]


@pytest.mark.parametrize(
    ("words", "step"), [([], 20), (["first_cut=4"], 72), (["first_cut=99"], 20)]
)
def test_pruning_begins_after_a_sixth_of_the_steps_or_after_the_named_stage(words, step):
    request = request_of("steps=120", "space={seed: [0]}", *words)
    assert first_pruning_step(request.base.config, request.settings) == step


def is_cut(tmp_path, words, error, rivals, cost=1.0):
    """At the first rung, after rivals that cost 2 and then finished."""
    request = request_of("steps=120", "space={seed: {low: 0, high: 9}}", *words)
    study = SweepStudy(Database(Location.of(tmp_path)), "s", request.settings.space, request.pruner)
    by_cost = request.settings.minimise == "error_and_cost"
    for rival in rivals:
        number = study.add(trial(rival, None, 2.0, "running")).number
        study.report(number, 20, rival, True, by_cost)
        study.update(number, state="finished", score=rival)
    return study.report(study.add(trial(0, None, cost, "running")).number, 20, error, True, by_cost)


@pytest.mark.parametrize(
    ("words", "error", "cut"),
    [
        ([], 1.5, False),
        ([], 2.5, True),
        ([], math.nan, True),
        (["reduction=4"], 1.5, True),
        (["pruner=null"], 9, False),
        (["first_cut=null"], 9, False),
        (["pruner={type: median, n_startup_trials: 3}"], 2.5, True),
        (["pruner={type: threshold, upper: 3}"], 2.5, False),
        (["pruner={type: patient, patience: 3, wrapped_pruner: asha}"], 9, False),
    ],
)
def test_the_named_pruner_decides(tmp_path, words, error, cut):
    assert is_cut(tmp_path, words, error, rivals=(1, 2, 3)) == cut


@pytest.mark.parametrize(("cost", "cut"), [(1, False), (2, True)])
def test_with_cost_as_an_objective_losing_to_a_dearer_model_cuts_no_trial(tmp_path, cost, cut):
    assert is_cut(tmp_path, ["minimise=error_and_cost"], 2, [1], cost) == cut


@pytest.mark.parametrize(
    ("first", "second", "winner", "words"),
    [
        ([1], [2], 0, "by 1 on one seed, which may be chance"),
        (
            [1, 2, 3],
            [4, 5, 6],
            0,
            "by 3 over 3 seeds, which exceeds the spread between seeds (standard deviation 1)",
        ),
        ([1, 3, 5], [2, 2, 2], 1, "by 1 over 3 seeds, which is within"),
        ([1, None], [2, 2], 1, "Trial 0 diverged on another seed"),
    ],
)
def test_the_winner_has_the_lowest_mean_and_its_lead_is_set_against_the_spread(
    first, second, winner, words
):
    trials = [trial(0, first[0]), trial(1, second[0]), trial(2, 0.1, state="cut"), trial(3, 9)]
    repeats = [
        trial(0, score, state="finished" if score else "diverged", repeat_of=number)
        for number, scores in enumerate((first, second))
        for score in scores[1:]
    ]
    ranked = leaders(trials, repeats)
    assert ranked[0].trial.number == winner
    assert words in verdict(ranked)


@pytest.mark.parametrize(("limit", "factor"), [("null", 8), (3, 16)])
def test_the_first_trial_is_the_costliest_within_the_limit(tmp_path, limit, factor):
    space = "space={model.latents: [0, 8, 2], model.factor: [32, 8, 16]}"
    request = request_of(space, f"max_mflop={limit}")
    study = SweepStudy(Database(Location.of(tmp_path)), "s", request.settings.space, request.pruner)
    first = next(request.search.remaining(study))
    assert first.params == {"model.latents": 8, "model.factor": factor}


def test_factors_with_no_common_grid_of_any_use_are_scored_on_the_coarser_one(tmp_path):
    dataset_of(tmp_path / "data", [conserving((70,))])
    request = request_of("space={model.factor: [5, 7]}", data=str(tmp_path / "data"))
    assert request.base.config.validation_factor == 7


def test_trials_with_different_histories_are_scored_on_the_same_frames():
    request = request_of("space={history: [1, 3]}", "history=5")
    configs = [trial_request(request.document, {"history": n}).config for n in (1, 3)]
    assert [(config.history, config.scored_from) for config in configs] == [(1, 3), (3, 3)]


def test_a_study_that_other_tools_have_changed_goes_on(tmp_path):
    request = request_of("space={seed: [0, 1, 2]}", "trials=2")
    study = SweepStudy(Database(Location.of(tmp_path)), "s", request.settings.space, request.pruner)
    ended = next(request.search.remaining(study))
    study.optuna.tell(ended.number, state=optuna.trial.TrialState.FAIL)
    study.optuna.enqueue_trial({"seed": 2})
    again, new = request.search.remaining(study)
    assert again.params == ended.params != new.params


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, unique=True))
def test_the_front_is_what_nothing_dominates(points):
    trials = [trial(number, *point) for number, point in enumerate(points)]
    front = pareto_front([*trials, trial(99, 0.1, 0.1, "cut")])
    free = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]
    assert [(t.score, t.mflop_per_step) for t in front] == sorted(free, reverse=True)


def test_a_users_text_stays_text():
    trials = [trial(0, 1, params={r"weights.$\x$": r"=1+$\y$"})]
    assert list(csv.reader(trials_csv(trials).decode().splitlines()))[1][1] == r"'=1+$\y$"
    assert pareto_picture(trials, trials[0], [], {r"weights.$\x$": 1}, r"$\z$").startswith(
        b"\x89PNG"
    )
    space = {r"$\x$": [r"$\y$", "b"], "seed": [0, 1]}
    trials = [trial(n, 1 + n, params={key: space[key][n] for key in space}) for n in (0, 1)]
    assert Heatmap.of(trials, space).picture(trials[0], 3, r"$\z$").startswith(b"\x89PNG")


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
        (["sampler=tpee"], "Did you mean 'tpe'"),
        (["pruner={type: median, n_startup: 2}"], "Did you mean 'n_startup_trials'"),
        (["pruner=percentile"], "required positional argument: 'percentile'"),
        (["sampler=grid", "space={seed: {low: 0, high: 3}}"], "a list of choices for every key"),
        (["seeds=2", "space={seed: [0, 1]}"], "Take 'seed' out of the space"),
        (["space={init_from: ['https://me:secret@127.0.0.1/model']}"], "holds a password"),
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
