"""Train HRE, mUnet and the ablations from one preset, and print their test errors.

python -m benchmarks hre_accuracy ks-quick
python -m benchmarks hre_accuracy id-quick --ablations --steps 16 64 --shifted id-shifted-quick
"""

import argparse
import json
from typing import Any

import torch

from benchmarks.common.runs import Lap, dataset_for, lap
from pdeloom.data.reader import SourceReader
from pdeloom.evaluation.evaluate import evaluate

# What the stepper and the training add would hide the differences between the architectures.
BARE = ("relative_noise=0", "consistency=0", "keep_promises=false")
VARIANTS = {"HRE": ("hre", *BARE), "mUnet": ("munet", *BARE)}
ABLATIONS = {
    "no latents": ("hre", "model.latents=0", *BARE),
    "no constraint": ("hre", "model.constraint=none", *BARE),
    "HRE's preset": ("hre",),
    "mUnet's preset": ("munet",),
}


def figures(run: Lap, shifted: list[SourceReader], steps: list[int]) -> dict[str, Any]:
    (source,) = run.emulator.model_config.trained_on
    scores = evaluate(run.emulator, [*run.readers, *shifted], "test", max(steps), source)
    found: dict[str, Any] = {
        key: {name: [getattr(score, key)[n - 1] for n in steps] for name, score in scores.items()}
        for key in ("rmse_by_step", "persistence_rmse_by_step")
    }
    for precision in ("float32", "bfloat16"):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            (score,) = evaluate(run.emulator, run.readers, "test", 64).values()
        found[precision] = {"drift": score.drift, "divergence": score.divergence}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("preset", metavar="SYSTEM-SIZE")
    parser.add_argument("--data", help="a dataset, in place of the recipe of that name")
    parser.add_argument("--shifted", help="a dataset or recipe of further test sets")
    parser.add_argument("--ablations", action="store_true")
    parser.add_argument("--steps", type=int, nargs="+", default=[16])
    options = parser.parse_args()
    shifted = list(dataset_for(options.shifted).sources.values()) if options.shifted else []
    for label, (kind, *overrides) in (VARIANTS | (ABLATIONS if options.ablations else {})).items():
        run = lap(f"{kind}-{options.preset}", options.data or options.preset, *overrides)
        found = figures(run, shifted, options.steps)
        print(json.dumps({"model": label, "seconds": run.seconds} | found), flush=True)


if __name__ == "__main__":
    main()
