"""The default LNO against the `neuraloperator` package's FNO, with equal CPU time on one thread.

    python benchmarks/time_to_accuracy.py [--json] [--seconds 60] [--seeds 3] [--system NAME]...

The FNO takes the better of two learning rates on validation data, at the first seed. Errors are
those of 10-step rollouts on the test split, averaged over the seeds.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(REPOSITORY), str(REPOSITORY / "platform")]

from benchmarks.race import Lap, config_for, dataset_for, race
from benchmarks.rival_fno import RATES, their_config, their_race
from pdeloom.data.dataset import Dataset


def pair(dataset: Dataset, system: str, seconds: float, seeds: int) -> dict[str, Any]:
    def theirs(rate: float, seed: int) -> Lap:
        settings = [f"optimizer.lr={rate}", f"seed={seed}"]
        return their_race(their_config(dataset, system, settings), dataset, seconds)

    tried = {rate: theirs(rate, 0) for rate in RATES}
    rate = min(tried, key=lambda rate: tried[rate].validation)
    laps: dict[str, list[Lap]] = {"ours": [], "fno": []}
    # They take turns, so that a busy spell falls on both.
    for seed in range(seeds):
        config = config_for("lnop-quick", dataset, system, [f"seed={seed}"])
        laps["ours"].append(race(config, dataset, seconds))
        laps["fno"].append(theirs(rate, seed) if seed else tried[rate])
    found = {name: summary(runs) for name, runs in laps.items()}
    found["fno"]["lr"] = rate
    still = laps["ours"][0].error("test", "persistence_rel_l2")
    ratio = found["ours"]["rel_l2"] / found["fno"]["rel_l2"]
    return found | {"ratio": ratio, "persistence_rel_l2": still}


def summary(laps: list[Lap]) -> dict[str, Any]:
    errors = [lap.error("test") for lap in laps]
    return {
        "rel_l2": fmean(errors),
        "seconds": fmean(lap.seconds for lap in laps),
        "rel_l2_by_seed": errors,
        "steps": round(fmean(lap.steps for lap in laps)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60, help="for each run")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--data", default="lnop-mix-quick")
    parser.add_argument("--system", action="append", help="default: ns_vorticity")
    parser.add_argument("--json", action="store_true", help="print each system's figures on a line")
    options = parser.parse_args()
    dataset = dataset_for(options.data)
    for system in options.system or ["ns_vorticity"]:
        found = pair(dataset, system, options.seconds, options.seeds)
        ours, fno = found["ours"]["rel_l2"], found["fno"]["rel_l2"]
        line = f"{system}: ours {ours:.4g}, FNO {fno:.4g}, ratio {found['ratio']:.2f}"
        print(line, file=sys.stderr if options.json else sys.stdout)
        if options.json:
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
