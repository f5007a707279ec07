"""Our FNO beside the `neuraloperator` package's, at the same size and with the same training.

    python -m benchmarks.fno_pair [--burgers FOLDER] [--steps 600]

FOLDER holds that project's burgers_train_16.pt and burgers_test_16.pt. Both models take the same
batches, with AdamW, at the better of two learning rates on validation data.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pdeloom
from benchmarks.race import config_for, dataset_for, race
from benchmarks.rival_fno import RATES, RECIPE, TorchEngine, their_config
from pdeloom.data.dataset import Dataset
from pdeloom.training.engines.plain import Engine

# The package's default layers, at the width and the modes of `their_config`.
SAME_SIZE = (
    "model={type: fno, width: 16, modes: [8, 9], lifting_width: 32, projection_width: 32, "
    "mlp_ratio: 0.5, differences: false}"
)


def pair(dataset: Dataset, source: str, steps: int, settings: list[str]) -> dict[str, Any]:
    laps: dict[str, list[Any]] = {"ours": [], "theirs": []}
    for rate in RATES:
        both = [*settings, f"optimizer.lr={rate}"]
        ours = config_for("lnop-quick", dataset, source, [*RECIPE, SAME_SIZE, *both])
        theirs = their_config(dataset, source, both)
        for name, config, engine in (("ours", ours, Engine), ("theirs", theirs, TorchEngine)):
            laps[name].append(race(config, dataset, steps, engine_type=engine, by_steps=True))
    found = {}
    for name, tried in laps.items():
        best = min(tried, key=lambda lap: lap.validation)
        found[name] = {
            "rel_l2": best.error("test"),
            "ms_per_step": 1e3 * min(lap.seconds / lap.steps for lap in tried),
            # A complex weight counts twice.
            "parameters": sum(p.numel() * (1 + p.is_complex()) for p in best.emulator.parameters()),
        }
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--burgers", type=Path, metavar="FOLDER")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--data", default="lnop-mix-quick")
    options = parser.parse_args()
    found = {"vorticity": pair(dataset_for(options.data), "ns_vorticity", options.steps, [])}
    if options.burgers:
        train, test = (options.burgers / f"burgers_{split}_16.pt" for split in ("train", "test"))
        with TemporaryDirectory() as folder:
            dataset = pdeloom.import_data(train, f"{folder}/data", test=test, dt=0.06)
            found["burgers"] = pair(dataset, *dataset.sources, 3 * options.steps, ["history=1"])
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
