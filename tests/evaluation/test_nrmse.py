import numpy as np
import pytest

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.data.writer import write_arrays
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.training.config_files import read_config
from pdeloom.training.local import train_here
from pdeloom.training.plan import UserOverrides
from pdeloom.training.resolving import resolve_config
from pdeloom.training.sources import DataEntry
from tests.evaluation.models import following, saved, untrained
from tests.files import STX, advected, netcdf, study
from tests.models.every_model import TINY
from tests.support import describe, last_checkpoint, make_plan, waves


def test_nrmse_takes_every_window_and_no_masked_point(tmp_path):
    source = describe("a", (8, 6), "uvp")
    fields = [f.replace(masked=True, vector="w" if f.name != "p" else None) for f in source.fields]
    source = source.replace(fields=fields)
    size = np.float32([1, 3, 1000])[:, None, None]
    train, test = (size * waves(source, count, 12, seed) for seed, count in enumerate([4, 2]))
    dataset = write_arrays(tmp_path, [(source, {"train": train, "test": test})])
    score = evaluate(following(lambda u: u / 2, [source]), dataset.sources.values())["a"]

    u, v, p = np.nanstd(train.astype(float), (0, 1, 3, 4))
    spread, decay = np.array([np.hypot(u, v) / 2**0.5] * 2 + [p]), 0.5 ** np.arange(1, 4)
    errors = [
        decay[:, None, None, None] * run[at - 1] - run[at : at + 3]
        for run in test
        for at in (2, 5, 8)
    ]
    by_field = np.sqrt(np.nanmean(np.square(errors), (1, 3, 4))) / spread
    assert (score.windows, score.trajectories) == (6, 2)
    assert score.nrmse == pytest.approx(by_field.mean(), rel=1e-5)
    assert score.fields["p"]["nrmse"] == pytest.approx(by_field[:, 2].mean(), rel=1e-5)
    assert score.worst_nrmse == pytest.approx(by_field.mean(1).max(), rel=1e-5)
    pooled = [
        np.sqrt(np.nansum(e**2) / np.nansum(run[2:5] ** 2))
        for e, run in zip(errors[::3], test, strict=True)
    ]
    assert score.rel_l2 == pytest.approx(np.mean(pooled), rel=1e-5)


def trained(folder, data, **options):
    dataset = pdeloom.import_data(data, folder / "data", **options)
    settings = {
        "model": TINY["lattice"],
        "steps": 12,
        "validate_every": 2,
        "optimizer": {"lr": 0.03},
    }
    train_here(plan := make_plan(folder, dataset, **settings))
    last = last_checkpoint(plan)
    return last, evaluate(
        Emulator.with_weights(last.model_config, last.best), dataset.sources.values()
    )


def test_an_offset_or_a_factor_changes_neither_the_score_nor_the_checkpoint(tmp_path):
    a, b, found = advected(10), advected(10, speed=-0.2, seed=1), []
    for name, other in {"plain": b, "offset": b + 1e5, "factor": 1024 * b}.items():
        # A drawn split goes by the values, so the files name theirs.
        for split, some in (("train", slice(8)), ("valid", slice(8, 9)), ("test", slice(9, 10))):
            netcdf(
                tmp_path / name / f"in/{split}.nc", {"a": (STX, a[some]), "b": (STX, other[some])}
            )
        last, scores = trained(tmp_path / name, tmp_path / name / "in", name="data")
        found.append((last.position.best_step, scores["data"].nrmse, scores["data"].vrmse))
    assert found[1] == pytest.approx(found[0], rel=1e-4)
    assert found[2] == pytest.approx(found[0], rel=1e-6)


def test_the_values_under_a_mask_change_no_weight(tmp_path):
    weights = []
    for fill in (0, 7):
        given = study()
        given["wind"] = given.wind.where(given.u.notnull(), fill)
        last, _ = trained(tmp_path / str(fill), given.fillna(fill), inputs="wind", mask_value=fill)
        weights.append(last.weights)
    assert all(weights[1][name].equal(values) for name, values in weights[0].items())


def test_a_constant_field_does_not_lower_the_nrmse(tmp_path):
    with pytest.warns(UserWarning, match="constant"):
        _, scores = trained(
            tmp_path, {"u": advected(10), "g": 0 * advected(10) + 9.81}, axes="sample,time,x"
        )
    assert scores["data"].nrmse == pytest.approx(scores["data"].fields["u"]["nrmse"])


@pytest.mark.parametrize(
    ("preset", "overrides", "expected"),
    [
        ("lnop-quick", (), (2, 10, 10)),
        ("lnop-quick", ("history=1",), (1, 1, 16)),
        ("lnop-quick", ("scored_from=4",), (2, 4, 16)),
        ("lnop-transformer-quick", (), (10, 10, 10)),
    ],
)
def test_the_history_length_does_not_change_which_frames_are_scored(
    preset, overrides, expected, tmp_path
):
    config = read_config(preset, UserOverrides(overrides=overrides))
    fitted = resolve_config(config, DataEntry.of("lnop-mix-quick", Location.of(tmp_path)).outlines)
    assert (fitted.history, fitted.scored_from, fitted.horizon) == expected


def test_fields_are_matched_by_name_and_other_points_or_boundaries_are_refused(cli, tmp_path):
    a, b = (STX, advected(10)), (STX, 5 + 3 * advected(10, seed=1))

    def imported(name, variables, boundary="periodic", **coordinates):
        path = netcdf(tmp_path / f"{name}.nc", variables, **coordinates)
        return pdeloom.import_data(path, tmp_path / name, boundary=boundary)

    original = imported("ab", {"a": a, "b": b})
    model = saved(untrained([original.source("ab").description]), tmp_path / "m")

    def words(dataset):
        return "evaluate", model, "--data", dataset.root, "--as-source", "ab"

    expected = cli.json(*words(original))["sources"]["ab"]
    found = cli.json(*words(imported("BA", {"B": b, "A": a})))["sources"]["BA"]
    assert found["fields"]["B"] == pytest.approx(expected["fields"]["b"])
    assert found["nrmse"] == pytest.approx(expected["nrmse"])
    chebyshev = (1 - np.cos(np.pi * np.arange(16) / 15)) / 2
    assert "--allow spacing" in cli.refusal(*words(imported("c", {"a": a, "b": b}, x=chebyshev)))
    walls = words(imported("w", {"a": a, "b": b}, "wall"))
    assert "--allow boundary" in cli.refusal(*walls)
    assert "boundaries ['wall']" in cli.json(*walls, "--allow", "boundary")["warnings"][0]
