"""Vorticity error against training time, and the time until it is a quarter of persistence's.

    python -m benchmarks.error_curves [--longest 300] [--paper-seconds 3600] [--out curves.png]

For the default LNO and the FNO, each point is a whole run whose schedule ends then. The paper's
model and recipe have one run, measured along the way. Errors are on the validation split.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.race import Curve, config_for, dataset_for, race, time_until
from benchmarks.rival_fno import RATES, their_config, their_race
from pdeloom.evaluation.report.annotation import plain_log_ticks

SYSTEM, BUDGETS = "ns_vorticity", (4, 6, 9, 14, 20, 30, 60, 300)


def ladders(data: str, longest: float) -> tuple[dict[str, Curve], float]:
    """Both curves, and the error of persistence."""
    dataset, rates = dataset_for(data), list(RATES)
    curves: dict[str, Curve] = {"lnop-quick": [], "neuraloperator's FNO": []}
    ours, theirs = curves.values()
    for seconds in (budget for budget in BUDGETS if budget <= longest):
        lap = race(config_for("lnop-quick", dataset, SYSTEM), dataset, seconds)
        ours += lap.curve
        batch = f"batch_size={8 if seconds <= 60 else 16}"
        configs = {r: their_config(dataset, SYSTEM, [f"optimizer.lr={r}", batch]) for r in rates}
        tried = {rate: their_race(config, dataset, seconds) for rate, config in configs.items()}
        best = min(tried, key=lambda rate: tried[rate].validation)
        theirs += tried[best].curve
        # The long runs keep the rate that has won at a minute.
        rates = [best] if seconds >= 60 else rates
    return curves, lap.error("validation", "persistence_rel_l2")


def papers(data: str, seconds: float) -> Curve:
    dataset = dataset_for(data)
    return race(config_for("lnop-s-paper", dataset, SYSTEM), dataset, seconds, checks=30).curve


def draw(curves: dict[str, Curve], goal: float, file: Path) -> None:
    figure = Figure(figsize=(7, 4), dpi=100, layout="constrained")
    axis = figure.subplots()
    for (name, curve), colour in zip(
        curves.items(), ("#1f6fb2", "#d9730d", "#7f7f7f"), strict=True
    ):
        axis.plot(*zip(*curve, strict=True), "o-", markersize=4, color=colour, label=name)
    axis.axhline(goal, color="#7f7f7f", linestyle=":", label="a quarter of persistence")
    axis.set(xscale="log", yscale="log", xlabel="CPU seconds", ylabel="validation relative L2")
    axis.set_title("Vorticity at 32², 10 steps ahead", size=11)
    plain_log_ticks(axis)
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False, fontsize=9)
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--longest", type=float, default=300)
    parser.add_argument("--paper-seconds", type=float, default=3600)
    parser.add_argument("--data", default="lnop-mix-quick")
    parser.add_argument("--out", type=Path, default=Path("curves.png"))
    options = parser.parse_args()
    dataset_for(options.data)
    with ProcessPoolExecutor(1, get_context("spawn")) as second_core:
        paper = second_core.submit(papers, options.data, options.paper_seconds)
        curves, persistence = ladders(options.data, options.longest)
        curves["the paper's model and recipe"] = paper.result()
    until = {name: time_until(curve, persistence / 4) for name, curve in curves.items()}
    print(json.dumps({"goal": persistence / 4, "seconds_until": until, "curves": curves}))
    draw(curves, persistence / 4, options.out)


if __name__ == "__main__":
    main()
