"""Vorticity's validation error against training time. Each point is a whole run.

python -m benchmarks error_curves [--seconds 5 15 60] [--out curves.png]
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common.candidates import laps
from pdeloom.evaluation.report.annotation import plain_log_ticks

COLOURS = {"hybrid": "#1f6fb2", "lattice": "#7f7f7f", "fno": "#d9730d"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, nargs="+", default=[5, 15, 60])
    parser.add_argument("--out", type=Path, default=Path("curves.png"))
    options = parser.parse_args()
    figure = Figure(figsize=(7, 4), dpi=100, layout="constrained")
    axis = figure.subplots()
    for name, colour in COLOURS.items():
        errors = [
            laps(name, "lnop-mix-quick", "ns_vorticity", s)[0].validation for s in options.seconds
        ]
        axis.plot(options.seconds, errors, "o-", markersize=4, color=colour, label=name)
        print(json.dumps({"model": name, "seconds": options.seconds, "nrmse": errors}), flush=True)
    axis.set(xscale="log", yscale="log", xlabel="seconds of training", ylabel="validation nRMSE")
    axis.set_title("Vorticity at 32², 10 steps ahead", size=11)
    plain_log_ticks(axis)
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False, fontsize=9)
    figure.savefig(options.out)


if __name__ == "__main__":
    main()
