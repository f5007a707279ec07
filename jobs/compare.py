"""Train several configs for the same time each, then rank them as `pdeloom compare` does."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))

from pdeloom.cli.compare import train_and_compare
from pdeloom.cli.job import run_job

if __name__ == "__main__":
    run_job(train_and_compare)
