"""Training in the calling process, with neither Ray nor MLflow."""

import torch

from pdeloom.training.engines.plain import Engine
from pdeloom.training.events import Recorder
from pdeloom.training.group import Group
from pdeloom.training.loop import Trainer
from pdeloom.training.plan import RunPlan


def train_here(plan: RunPlan, device: str = "cpu", recorder: Recorder | None = None) -> Recorder:
    recorder = recorder or Recorder()
    Trainer(plan, Engine, Group(torch.device(device)), recorder).run()
    return recorder
