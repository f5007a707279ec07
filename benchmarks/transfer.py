"""Fine-tuned against from scratch on an unseen viscosity, as a table and a curve.

    OMP_NUM_THREADS=1 python -m benchmarks transfer [--pretrained MODEL] [--out DIR]

Runs are recorded in MLflow. Finished ones are kept in DIR/runs.json and not repeated.
"""

import argparse
import hashlib
import json
import time
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import pdeloom
from benchmarks.common.search import best_rate
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.launch.request import make_request
from pdeloom.launch.run import start_run
from pdeloom.training.plan import UserOverrides

FRACTIONS = (0.1, 0.3, 1.0)
# Each method's learning rate is chosen at this fraction, on validation data.
TUNING_FRACTION, FIRST_RATES = 0.3, {"from scratch": 6e-3, "fine-tuned": 3e-3}
# Every run has the parent's batch and schedule. Augmentation would blur a share of the data.
RECIPE = {"engine": "plain", "augment": "none", "batch_size": 16, "schedule.end": 0.01}
STAGES = {"0.share": 0.9, "1.share": 0.1, "1.lr_scale": 0.15, "1.schedule": None}

Run = dict[str, Any]


class Runs:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._done = json.loads(file.read_text()) if file.exists() else {}

    def train(self, preset: str, **settings: Any) -> Run:
        if "two-stage" not in preset and "propagator" not in preset:
            settings = {f"stages.{key}": value for key, value in STAGES.items()} | settings
        settings = RECIPE | settings
        overrides = tuple(f"{key}={json.dumps(value)}" for key, value in settings.items())
        request = make_request(preset, UserOverrides(overrides=overrides))
        parent = request.parent.model_config.weights_sha256 if request.parent else ""
        key = hashlib.sha256((request.config.model_dump_json() + parent).encode()).hexdigest()
        if key not in self._done:
            began, result = time.process_time(), start_run(request)
            score = next(iter(result.scores.values()))
            self._done[key] = {
                "model": result.registered or str(result.model),
                "lr": request.config.optimizer.lr,
                "validation": result.card.validation_rel_l2 or float("inf"),
                "test": score.rel_l2,
                "persistence": score.persistence_rel_l2,
                "horizon": score.steps,
                "cpu_s": time.process_time() - began,
            }
            self._file.write_text(json.dumps(self._done, indent=1))
        return dict(self._done[key])


def curve(runs: Runs, method: str, settings: dict[str, Any]) -> list[Run]:
    def train(rate: float, fraction: float = TUNING_FRACTION) -> Run:
        chosen = {"optimizer.lr": rate, "data_fraction": fraction}
        name = f"transfer-{method.replace(' ', '-')}"
        return runs.train("finetune-quick", name=name, **settings, **chosen)

    rate = best_rate(lambda rate: train(rate)["validation"], FIRST_RATES[method])
    return [train(rate, fraction) for fraction in FRACTIONS]


def variants(runs: Runs, parent: str, common: dict[str, Any], rate: float) -> dict[str, Run]:
    """The paper's Table 4, on all of the data."""
    common = common | {"optimizer.lr": rate}
    two_stage = runs.train("lnop-two-stage-quick", data="lnop-mix-trial", steps=2 * common["steps"])
    return {
        "PhCA alone": runs.train("finetune-phca-quick", init_from=parent, **common),
        "all but PhCA": runs.train("finetune-others-quick", init_from=parent, **common),
        "two-stage": runs.train(
            "finetune-propagator-quick", init_from=two_stage["model"], **common
        ),
    }


def untuned(parent: str, tuned: str, data: str) -> float:
    """The parent's error, over the same frames, with the weights of its own viscosity."""
    request = make_request(
        "finetune-quick", UserOverrides(flags={"init_from": parent, "data": data})
    )
    readers = pdeloom.open_dataset(request.data[0].location).sources.values()
    steps = pdeloom.load(tuned).horizon
    (score,) = evaluate(pdeloom.load(parent), readers, "test", steps, "ns_vorticity").values()
    return score.rel_l2


def table(curves: dict[str, list[Run]], others: dict[str, float]) -> str:
    lines = ["| data | from scratch | fine-tuned | ratio |", "|---|---|---|---|"]
    for fraction, scratch, tuned in zip(FRACTIONS, *curves.values(), strict=True):
        a, b = scratch["test"], tuned["test"]
        lines.append(f"| {fraction:.0%} | {a:.4f} | {b:.4f} | {b / a:.2f} |")
    lines += ["", "| what is trained, on all data | error |", "|---|---|"]
    lines += [f"| {name} | {error:.4f} |" for name, error in others.items()]
    first = curves["fine-tuned"][0]
    rates = ", ".join(f"{runs[0]['lr']:g} {method}" for method, runs in curves.items())
    note = (
        f"Test relative L2 over {first['horizon']} steps; persistence has "
        f"{first['persistence']:.3f}. Learning rates: {rates}."
    )
    return "\n".join([*lines, "", note])


def draw(curves: dict[str, list[Run]], steps: int, file: Path) -> None:
    figure = Figure(figsize=(6, 3.6), dpi=100, layout="constrained")
    axis, shares = figure.subplots(), [100 * fraction for fraction in FRACTIONS]
    for (method, runs), colour in zip(curves.items(), ("#8a8f98", "#1f6fb2"), strict=True):
        axis.plot(shares, [run["test"] for run in runs], "o-", color=colour, label=method)
    axis.set(xscale="log", xlabel="share of the training data", ylabel="test relative L2")
    axis.set_xticks(shares, [f"{share:g}%" for share in shares])
    axis.set_ylim(bottom=0)
    axis.set_title(f"Vorticity at an unseen viscosity, {steps} training steps each", size=11)
    axis.minorticks_off()
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False)
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pretrained", metavar="MODEL", help="default: train lnop-trial first")
    parser.add_argument("--data", default="ns-1e-4-quick")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path("transfer-results"), metavar="DIR")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    runs = Runs(options.out / "runs.json")

    parent = options.pretrained or runs.train("lnop-trial")["model"]
    model_config = pdeloom.load(parent).model_config
    common = {"data": options.data, "steps": options.steps}
    same_model = {
        "model": model_config.model.model_dump(mode="json"),
        "history": model_config.history,
    }
    starts = {
        "from scratch": {"init_from": None, **same_model},
        "fine-tuned": {"init_from": parent},
    }
    curves = {method: curve(runs, method, common | start) for method, start in starts.items()}
    whole = curves["fine-tuned"][-1]
    others = {"nothing": untuned(parent, whole["model"], options.data), "all": whole["test"]}
    others |= {n: run["test"] for n, run in variants(runs, parent, common, whole["lr"]).items()}

    print(text := table(curves, others))
    (options.out / "transfer.md").write_text(text + "\n")
    draw(curves, options.steps, options.out / "transfer.png")


if __name__ == "__main__":
    main()
