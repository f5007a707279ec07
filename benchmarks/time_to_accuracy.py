"""The hybrid, the lattice and two FNOs with equal time on one thread, and one recipe.

    python -m benchmarks time_to_accuracy [--seconds 60] [--seeds 3] [--system S] [--model M]

An FNO takes the better of two learning rates on validation data. Errors are those of 10-step
rollouts on the test split, averaged over the seeds.
"""

import argparse
import json
from statistics import fmean

from benchmarks.common.candidates import CANDIDATES, laps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60, help="for each run")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--data", default="lnop-mix-quick")
    parser.add_argument("--system", action="append", help="default: ns_vorticity")
    parser.add_argument("--model", action="append", choices=CANDIDATES, help="default: all")
    options = parser.parse_args()
    for system in options.system or ["ns_vorticity"]:
        for name in options.model or CANDIDATES:
            runs = laps(name, options.data, system, options.seconds, options.seeds)
            errors = [run.error("test") for run in runs]
            found = {"system": system, "model": name, "nrmse": fmean(errors), "by_seed": errors}
            found["rel_l2"] = fmean(run.error("test", "rel_l2") for run in runs)
            found["persistence_nrmse"] = runs[0].error("test", "persistence_nrmse")
            found |= {
                "seconds": [run.seconds for run in runs],
                "steps": [run.steps for run in runs],
            }
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
