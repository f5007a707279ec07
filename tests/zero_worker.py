"""One of the two processes that `support.train_on_two_workers` starts."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

os.environ.update(
    DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"
)

import torch

from pdeloom.base.errors import DivergedError, StoppedError
from pdeloom.training.engines.zero import ZeroEngine
from pdeloom.training.events import Recorder
from pdeloom.training.group import Group
from pdeloom.training.loop import Trainer
from pdeloom.training.plan import RunPlan

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
for line in (folder / "plans").read_text().splitlines():
    stop, _, text = line.partition(" ")
    plan = RunPlan.model_validate_json(text)
    recorder = Recorder(lambda event, stop=int(stop): 0 < stop <= event.step + 1)
    outcome = {"error": None}
    try:
        with suppress(StoppedError):
            Trainer(plan, ZeroEngine, Group(torch.device("cpu")), recorder).run()
    except DivergedError as error:
        outcome["error"] = str(error)
    if rank == 0:
        outcome["validation"] = list(recorder.curve("validation/nrmse").values())
        (Path(plan.folder) / "events.json").write_text(json.dumps(outcome))
torch.distributed.destroy_process_group()
