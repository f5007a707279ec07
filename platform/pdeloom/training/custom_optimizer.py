"""Any torch optimiser, named as `module:Class`, on either engine."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pdeloom.base.errors import UsageError
from pdeloom.base.keywords import checked_keywords, keywords_of
from pdeloom.base.source_code import blamed_on, users_object
from pdeloom.training.layout import Layout
from pdeloom.training.optimizer import BaseOptimizerSettings, ShardableOptimizer

_RULE, _OUTLINE = "custom", "custom/outline"


class CustomOptimizer(ShardableOptimizer):
    """Every worker runs it on whole parameters, so its state is not sharded.

    Nothing says whether an optimiser looks at shapes or norms, as Adafactor, LAMB and Shampoo do.
    On ZeRO's flat shards, those would silently compute something else.
    """

    def __init__(self, model: nn.Module, settings: BaseOptimizerSettings) -> None:
        super().__init__(model, lambda name, parameter: _RULE)
        self.settings = settings

    @torch.no_grad()
    def attach(self, layouts: dict[str, Layout], saved: dict[str, Tensor]) -> None:
        self.layouts, layout = layouts, layouts[_RULE]
        self._whole = [nn.Parameter(whole.detach()) for whole in layout.gather(layout.local)]
        self._inner = _built(self.settings, self._whole)
        self._scales = [group["lr"] / self.settings.lr for group in self._inner.param_groups]
        if saved:
            outline = json.loads(saved[_OUTLINE].numpy().tobytes())
            self._inner.load_state_dict(_unpacked(outline, saved))

    def whole_state(self) -> dict[str, Tensor]:
        return _packed_state(self._inner)

    def _update(self, rule: str, params: list[Tensor], grads: list[Tensor]) -> None:
        layout = self.layouts[rule]
        for whole, grad in zip(self._whole, layout.gather(grads), strict=True):
            whole.grad = grad
        for group, scale in zip(self._inner.param_groups, self._scales, strict=True):
            group["lr"] = scale * self._rate
        self._inner.step()
        self._inner.zero_grad()
        torch._foreach_copy_(params, layout.scatter(self._whole))


def check_optimizer(settings: BaseOptimizerSettings, model: nn.Module) -> None:
    """Take one step on a model that is then thrown away, and pack the state as checkpoints do."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = _built(settings, parameters)
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    with blamed_on(f"A step of {settings.type}"):
        optimizer.step()
    _packed_state(optimizer)


def _built(settings: BaseOptimizerSettings, parameters: Sequence[Tensor]) -> Any:
    kind = users_object(settings.type)
    if kind is torch.optim.Muon and any(parameter.ndim != 2 for parameter in parameters):
        raise UsageError(
            "torch's Muon takes only matrices, and this model has other parameters. Set "
            "optimizer.type=muon, which gives those to AdamW."
        )
    supplied = [*list(keywords_of(kind))[:1], "lr"]
    arguments = checked_keywords(settings.type, settings.model_extra or {}, "optimizer", supplied)
    with blamed_on(f"Building {settings.type}"):
        optimizer = kind(list(parameters), lr=settings.lr, **arguments)
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise UsageError(f"{settings.type} is no optimiser. Name a torch.optim.Optimizer.")
    return optimizer


def _packed_state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Its `state_dict` as tensors, one of which holds the JSON that puts the others in place."""
    tensors: dict[str, Tensor] = {}

    def outline(item: Any) -> Any:
        if isinstance(item, Tensor):
            tensors[name := f"{_RULE}/{len(tensors)}"] = item.detach().to("cpu", copy=True)
            return {"tensor": name}
        if isinstance(item, dict):
            return {"dict": [[outline(key), outline(value)] for key, value in item.items()]}
        if isinstance(item, list | tuple):
            return {"list" if isinstance(item, list) else "tuple": [*map(outline, item)]}
        if not isinstance(item, int | float | str | None):
            raise UsageError(
                f"The state of {type(optimizer).__name__} holds a {type(item).__name__}, which a "
                "checkpoint cannot. Keep it in tensors, numbers, strings, lists and dictionaries."
            )
        return item

    text = bytearray(json.dumps(outline(optimizer.state_dict())).encode())
    return tensors | {_OUTLINE: torch.frombuffer(text, dtype=torch.uint8)}


def _unpacked(outline: Any, tensors: dict[str, Tensor]) -> Any:
    match outline:
        case {"tensor": name}:
            return tensors[name].clone()
        case {"dict": pairs}:
            return {_unpacked(key, tensors): _unpacked(value, tensors) for key, value in pairs}
        case {"list": items}:
            return [_unpacked(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(_unpacked(item, tensors) for item in items)
    return outline
