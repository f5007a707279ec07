"""A training step of the paper's models against the plain transcription, side by side.

    python -m benchmarks lno_speed [--json]

A step is 40 windows at 64². The transcription takes them as its authors do: ten forward passes of
four trajectories in float32, then one backward pass and AdamW.
"""

import argparse
import json
import sys
from typing import Any

import torch

from benchmarks.common.steps import our_step, plain_step, resolved_config, seconds_each
from pdeloom.training.hardware import (
    has_fast_bfloat16,
    keep_freed_memory,
    local_device,
    uses_bfloat16,
)

TARGETS = {"lnop-s-paper": 2.0, "lnop-l-paper": 1.8}


def compare(preset: str, side: int, rounds: int, device: torch.device) -> dict[str, Any]:
    steps = {"fp32": our_step(preset, side, False, device)}
    if has_fast_bfloat16(device):
        steps["bf16"] = our_step(preset, side, True, device)
    steps["plain"] = plain_step(preset, side, device)
    seconds = seconds_each(steps, rounds)
    config, outline = resolved_config(preset, side)
    auto = "bf16" if uses_bfloat16(config, device, [outline.description]) else "fp32"
    speedups = {name: seconds["plain"] / seconds[name] for name in steps}
    return {"seconds": seconds, "speedup": speedups, "auto": auto}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options, device, results = parser.parse_args(), local_device(), {}
    # The allocator's setting is for the whole process, so the transcription gains from it too.
    keep_freed_memory()
    for preset in TARGETS:
        found = results[preset] = compare(preset, 64, options.rounds, device)
        print(f"{preset} (precision: auto is {found['auto']})", file=sys.stderr)
        for name, seconds in found["seconds"].items():
            line = f"  {name:6}{seconds:8.3f} s a step"
            if name != "plain":
                target = 3.0 if name == "bf16" else TARGETS[preset]
                line += f"  {found['speedup'][name]:.2f} times as fast (target {target})"
            print(line, file=sys.stderr)
    if options.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
