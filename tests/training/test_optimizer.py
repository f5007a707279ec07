import copy

import pytest
import torch
from torch import nn

from pdeloom.training.config import TrainConfig
from pdeloom.training.hardware import uses_bfloat16
from pdeloom.training.layout import Layout
from pdeloom.training.optimizer import Optimizer, OptimizerSettings
from pdeloom.training.schedule import Schedule


def movements(rule, make_reference):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(12, 24, bias=False), nn.Tanh(), nn.Linear(24, 16, bias=False))
    theirs, start = copy.deepcopy(ours), nn.utils.parameters_to_vector(ours.parameters())
    optimizer = Optimizer(ours, OptimizerSettings(type=rule, weight_decay=0.1), bfloat16=False)
    optimizer.attach({rule: Layout(list(ours.parameters()))}, {})
    reference = make_reference(theirs.parameters())
    for step, x in enumerate(torch.randn(5, 64, 12)):
        optimizer.prepare(0.01, step)
        for model, update in ((ours, optimizer), (theirs, reference)):
            model.zero_grad()
            (model(x) - x[:, :1]).square().mean().backward()
            update.step()
    return [nn.utils.parameters_to_vector(model.parameters()) - start for model in (ours, theirs)]


def test_adamw_is_torchs():
    ours, theirs = movements("adamw", lambda p: torch.optim.AdamW(p, 0.01, (0.9, 0.99), 1e-8, 0.1))
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)


def test_muon_is_torchs_up_to_its_bfloat16():
    ours, theirs = movements(
        "muon", lambda p: torch.optim.Muon(p, 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    )
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_the_papers_schedule_is_one_cycle():
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 1.0)
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1.0, 50, pct_start=0.2, div_factor=1e4, final_div_factor=1e4
    )
    schedule = Schedule(shape="cosine", warmup=0.2, start=1e-4, end=1e-8)
    for step in range(50):
        assert schedule.factor(step, 50) == pytest.approx(cycle.get_last_lr()[0])
        optimizer.step()
        cycle.step()


def test_auto_precision_avoids_bfloat16_on_a_cpu_without_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    config = TrainConfig(data="any", steps=1, model={"width": 256})
    assert not uses_bfloat16(config, torch.device("cpu"), ())
    assert uses_bfloat16(config.replace(precision="bf16"), torch.device("cpu"), ())
