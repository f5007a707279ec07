"""The training steps that pruning saves a sweep, and what it costs the winner.

python -m benchmarks sweep_pruning
python -m benchmarks sweep_pruning --pictures docs/images
"""

import argparse
import json
import os
import shutil
import time
from tempfile import TemporaryDirectory
from typing import Any

import torch

import pdeloom
from benchmarks.common.runs import dataset_for


def swept(config: str, data: str, **settings: Any) -> tuple[pdeloom.TuneResult, dict[str, Any]]:
    began = time.process_time()
    found = pdeloom.tune(config, data, engine="plain", **settings)
    return found, {
        "training_steps": sum(trial["steps"] for trial in found.trials),
        "finished": sum(trial["state"] == "finished" for trial in found.trials),
        "winner": found.best["params"],
        "validation_nrmse": found.best["score"],
        "cpu_seconds": round(time.process_time() - began),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", default="sweep-latents-quick")
    parser.add_argument("--data", default="ks-quick")
    parser.add_argument("--pictures", help="a folder for the pruned sweep's pictures")
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = dataset_for(options.data).root.uri
    # In the usual home, a second measurement would find both sweeps done.
    with TemporaryDirectory() as home:
        os.environ.update(PDELOOM_HOME=home, PDELOOM_STORAGE=home, MLFLOW_TRACKING_URI="")
        os.environ.pop("MLFLOW_REGISTRY_URI", None)
        pruned, with_asha = swept(options.config, data)
        print(json.dumps({"pruner": "asha"} | with_asha), flush=True)
        for picture in (pruned.heatmap, pruned.picture) if options.pictures else ():
            shutil.copy(str(picture), options.pictures)
        whole, without = swept(options.config, data, pruner=None)
        print(json.dumps({"pruner": None} | without), flush=True)
    ratios = {key: with_asha[key] / without[key] for key in ("training_steps", "validation_nrmse")}
    errors = sorted([*trial["params"].values(), trial["score"]] for trial in whole.trials)
    print(json.dumps({"ratios": ratios, "persistence": whole.persistence, "errors": errors}))


if __name__ == "__main__":
    main()
