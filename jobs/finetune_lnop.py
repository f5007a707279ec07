"""Fine-tune LNOP: `pdeloom train`, with finetune-quick unless another config is named."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))

from pdeloom.cli.job import run_job
from pdeloom.cli.train import train_command

if __name__ == "__main__":
    run_job(train_command("finetune-quick"))
