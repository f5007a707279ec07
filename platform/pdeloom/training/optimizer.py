"""AdamW and Muon, written to make the same update whether or not their state is sharded.

DeepSpeed's own Muon chooses other parameters than a plain one and clips after orthogonalising,
and torch's cannot see the matrices inside ZeRO's flat shards. This one asks a `Layout`.
"""

from collections import defaultdict
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.optim.adamw import adamw

from pdeloom.base.settings import Settings
from pdeloom.training.layout import Layout

Beta = Annotated[float, Field(ge=0, lt=1)]

_STATE = {"adamw": ("exp_avg", "exp_avg_sq"), "muon": ("momentum",)}


class OptimizerSettings(Settings):
    # With muon, hidden matrices take Muon's update and all other parameters AdamW's.
    type: Literal["adamw", "muon"] = "muon"
    lr: PositiveFloat = 3e-3
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    momentum: Beta = 0.95
    weight_decay: NonNegativeFloat = 0.01
    # The largest norm of the whole gradient; 0 turns clipping off.
    clip: NonNegativeFloat = 1.0


class Optimizer(torch.optim.Optimizer):
    def __init__(self, model: nn.Module, settings: OptimizerSettings, bfloat16: bool) -> None:
        self.settings = settings
        self._dtype = torch.bfloat16 if bfloat16 else torch.float32
        self.members: dict[str, dict[str, nn.Parameter]] = defaultdict(dict)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                muon = settings.type == "muon" and _is_hidden_matrix(name, parameter)
                self.members["muon" if muon else "adamw"][name] = parameter
        groups = [
            {"params": [*named.values()], "rule": rule} for rule, named in self.members.items()
        ]
        super().__init__(groups, {"lr": settings.lr})
        self._layouts: dict[str, Layout] = {}
        self._rate, self._done = 0.0, 0

    def attach(self, layouts: dict[str, Layout], saved: dict[str, Tensor]) -> None:
        """Create the state where each rule's parameters now live: zeros, or as it was saved."""
        self._layouts = layouts
        for rule, layout in layouts.items():
            for key in _STATE[rule]:
                values = [torch.zeros_like(local) for local in layout.local]
                if saved:
                    parts = layout.scatter([saved[f"{name}/{key}"] for name in self.members[rule]])
                    torch._foreach_copy_(values, parts)
                for local, value in zip(layout.local, values, strict=True):
                    self.state[local][key] = value

    def whole_state(self) -> dict[str, Tensor]:
        """A copy of the state, by parameter, that any layout can take. All workers call."""
        return {
            f"{name}/{key}": value.to("cpu", copy=True)
            for rule, layout in self._layouts.items()
            for key in _STATE[rule]
            for name, value in zip(
                self.members[rule], layout.gather(self._state(layout.local, key)), strict=True
            )
        }

    def prepare(self, rate: float, steps_done: int) -> None:
        """Set up the next update. ZeRO calls `step` once per group, so `step` cannot count."""
        self._rate, self._done = rate, steps_done

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if not (params := group["params"]):
                continue
            # ZeRO gives an unused parameter a gradient of zero, so the plain engine does too.
            grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in params]
            (self._muon if group["rule"] == "muon" else self._adamw)(params, grads)

    def _state(self, params: list[Tensor], key: str) -> list[Tensor]:
        return [self.state[parameter][key] for parameter in params]

    def _adamw(self, params: list[Tensor], grads: list[Tensor]) -> None:
        counts = torch.full((len(params),), float(self._done), device=params[0].device)
        adamw(
            params,
            grads,
            self._state(params, "exp_avg"),
            self._state(params, "exp_avg_sq"),
            [],
            list(counts.unbind()),
            fused=True,
            amsgrad=False,
            beta1=self.settings.betas[0],
            beta2=self.settings.betas[1],
            lr=self._rate,
            weight_decay=self.settings.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, params: list[Tensor], grads: list[Tensor]) -> None:
        layout, beta = self._layouts["muon"], self.settings.momentum
        momenta = self._state(params, "momentum")
        torch._foreach_lerp_(momenta, grads, 1 - beta)
        updates = layout.gather(torch._foreach_lerp(grads, momenta, beta))
        alike = defaultdict(list)
        for index, update in enumerate(updates):
            if layout.holds(index):
                alike[update.shape].append(index)
        for shape, indices in alike.items():
            matrices = torch.stack([updates[index].flatten(1) for index in indices])
            # This size matches an AdamW update's, so that one learning rate serves both.
            size = 0.2 * max(matrices.shape[1:]) ** 0.5
            results = orthogonalise(matrices, self._dtype).to(matrices.dtype) * size
            for index, result in zip(indices, results, strict=True):
                updates[index] = result.reshape(shape)
        torch._foreach_mul_(params, 1 - self._rate * self.settings.weight_decay)
        torch._foreach_add_(params, layout.scatter(updates), alpha=-self._rate)


def _is_hidden_matrix(name: str, parameter: Tensor) -> bool:
    """The weights of linear and convolutional layers, but for the thin ones at a model's ends."""
    return name.endswith("weight") and parameter.ndim >= 2 and min(parameter.shape[:2]) >= 8


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values of each matrix close to 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.mT if tall else x
