"""Decaying turbulence stepped at 16²: every network with equal time on one thread.

    python -m benchmarks leaderboard [--seconds 45] [--seeds 3] [--report DIR] [--only NAME]...

HRE with each processor, and that processor alone, share one recipe and have `--seeds` seeds. The
others have one seed, augmentation, no noise, and their own presets' recipes.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from benchmarks.common.runs import dataset_for, lap
from benchmarks.common.turbulence import PAIRS, SHARED
from pdeloom.base.outputs import Outputs
from pdeloom.base.storage import Location
from pdeloom.evaluation.comparison import page
from pdeloom.evaluation.comparison.compare import compare

DATA = "id-quick"
OTHERS = (
    "fno-quick hre-id-quick munet-id-quick sinenet-quick dilresnet-quick factformer-quick "
    "dpot-quick dino-quick latroll-quick"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=45)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--report", type=Path, metavar="DIR")
    parser.add_argument("--only", action="append", metavar="NAME")
    options = parser.parse_args()
    entries = {
        n: ("hre-hybrid-quick", own, options.seeds if "hybrid" in n else 1)
        for n, own in PAIRS.items()
    }
    entries |= {preset: (preset, (), 1) for preset in OTHERS.split()}
    models = {}
    for name in options.only or entries:
        preset, own, seeds = entries[name]
        settings = (*own, *SHARED, f"seconds={options.seconds}")
        runs = [lap(preset, DATA, *settings, f"seed={seed}") for seed in range(seeds)]
        errors, model = [run.error("test") for run in runs], runs[0].emulator
        card = model.card.replace(name=name, training_seconds=runs[0].seconds)
        model.model_config, models[name] = model.model_config.replace(card=card), model
        found = {"nrmse": fmean(errors), "by_seed": errors, "seconds": [r.seconds for r in runs]}
        print(json.dumps({"model": name, "steps": runs[0].steps} | found), flush=True)
    if options.report:
        comparison = compare(models, dataset_for(DATA))
        Outputs(overwrite=True).write_all(Location.of(options.report), page.files(comparison))
        for one in comparison.sources["id"].standings:
            figures = {key: getattr(one, key) for key in ("nrmse", "parameters", "ms_per_step")}
            print(json.dumps({"standing": one.name} | figures))


if __name__ == "__main__":
    main()
