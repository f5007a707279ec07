"""How much cheaper our models are than our solver, at equal error, in one batch and thread.

    python -m benchmarks frontier ns_vorticity|kf|id [--seconds 60] [--out frontier.png]

The solver runs at each grid up to the one that made the data, from the same stored frame as the
models. Its step is tuned on the very windows that it is scored on, which favours it.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure

from benchmarks.common import rivalry, turbulence
from benchmarks.common.runs import Lap, lap
from benchmarks.common.search import time_until
from benchmarks.rivals.tuned_solver import Point, tuned_points
from pdeloom.data.recipe import recipe_of
from pdeloom.evaluation.measures import Yardstick, rmse_by_field
from pdeloom.evaluation.report.annotation import label_points, plain_log_ticks
from pdeloom.evaluation.rollouts import evenly, windows
from pdeloom.fields.resampling import resample

SIDES, BATCH = (12, 16, 24, 32, 48, 64, 96, 128), 16
_UNROLLED = "{share: 0.4, rollout: 3, lr_scale: 0.4, schedule: {warmup: 0.02}}"
_SMALL = "model.correction.processor={widths: [16], blocks: 2}"


def models_for(system: str, seconds: float) -> dict[str, Lap]:
    if system == "ns_vorticity":
        names = ("hybrid", "lattice", "fno")
        return {name: rivalry.laps(name, "lnop-mix-quick", system, seconds)[0] for name in names}
    data, shared = f"{system}-quick", (*turbulence.SHARED, f"seconds={seconds}")
    finer = (*shared, "model.factor=2", "validation_factor=4", _SMALL)
    return {
        "HRE with a hybrid": lap(
            "hre-hybrid-quick", data, *turbulence.PAIRS["hre-hybrid"], *shared, "seed=0"
        ),
        "hybrid at 32²": lap(
            "hybrid-quick",
            data,
            *finer,
            f"stages=[{{share: 0.6}}, {_UNROLLED}]",
            "schedule.end=0.4",
            "batch_size=4",
        ),
    }


@torch.no_grad()
def measure(models: dict[str, Lap]) -> tuple[dict[str, tuple[float, float]], list[Point]]:
    first = next(iter(models.values()))
    (reader,), model = first.readers, first.emulator
    source, steps, factor = reader.description, model.horizon, model.finest_factor
    found = windows(
        reader.name, reader.source.clips("test"), model.history, model.blueprint.scored_from, steps
    )
    history, truth = torch.from_numpy(reader.read(evenly(found, BATCH))).split(
        [model.history, steps], 1
    )
    truth, yardstick = resample(truth, source, 1, factor), Yardstick(reader.source)

    def score(frames: torch.Tensor, have: int = 1) -> float:
        return (
            yardstick.nrmse(rmse_by_field(resample(frames, source, have, factor), truth))
            .mean()
            .item()
        )

    ours = {}
    for name, run in models.items():
        stepper, times = run.emulator.stepper(), []
        for _ in range(3):
            began = time.thread_time()
            frames = torch.stack(list(stepper.frames(history, steps)), 1)
            times.append(time.thread_time() - began)
        ours[name] = 1e3 * min(times) / steps / BATCH, score(frames, run.emulator.finest_factor)
    recipe, theirs = recipe_of(reader.source), []
    for side in (side for side in SIDES if side <= recipe.refine * source.grid.shape[0]):
        made = recipe.pde()
        for equation in [made, made.replace(limiter=False)] if source.divergence_free else [made]:
            theirs += tuned_points(equation, source, side, history[:, -1], steps, score)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("system", choices=("ns_vorticity", "kf", "id"))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    ours, theirs = measure(models_for(options.system, options.seconds))
    front: list[Point] = []
    for point in sorted(theirs, key=lambda point: point.ms_per_step):
        front += [point] * (not front or point.nrmse < front[-1].nrmse)
    curve = [(point.ms_per_step, point.nrmse) for point in front]
    for point in front:
        print(json.dumps({"solver": point.side} | point._asdict()))
    for name, (cost, error) in ours.items():
        equal = time_until(curve, error)
        figures = {
            "model": name,
            "ms_per_step": cost,
            "nrmse": error,
            "solver_reaches_it": bool(equal),
        }
        print(json.dumps(figures | {"times_cheaper": (equal or curve[-1][0]) / cost}))
    if options.out:
        figure = Figure(figsize=(5.2, 4), dpi=100, layout="constrained")
        axis = figure.subplots()
        axis.loglog(*zip(*curve, strict=True), "s-", color="#d9730d", label="solver, by its grid")
        axis.loglog(*zip(*ours.values(), strict=True), "o", color="#1f6fb2", label="models")
        axis.set(xlabel="ms per step of one trajectory", ylabel="test nRMSE", title=options.system)
        axis.margins(0.12)
        axis.legend(frameon=False, fontsize=9)
        plain_log_ticks(axis)
        label_points(axis, ours | {f"{p.side}²": (p.ms_per_step, p.nrmse) for p in front})
        figure.savefig(options.out)


if __name__ == "__main__":
    main()
