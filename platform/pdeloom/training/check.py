"""Trying a model on dummy data: its shapes, its gradients, and saving and loading."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import torch

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.emulator.arguments import typical_inputs
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import load_emulator, save_emulator
from pdeloom.fields.description import Description, Field, Grid, Input
from pdeloom.training.config import Stage, TrainConfig
from pdeloom.training.config_files import with_references
from pdeloom.training.dummy_data import dummy_emulator, random_batch
from pdeloom.training.engines.plain import Engine
from pdeloom.training.loop import stage_objective
from pdeloom.training.resolving import check_grids

_STEPS = 10


class CheckResult(NamedTuple):
    data: str
    check: str
    outcome: Literal["passed", "refused", "failed"]
    message: str = ""


class _FailedError(Exception):
    pass


def check_model(model_type: str | type[torch.nn.Module], **settings: Any) -> list[CheckResult]:
    """What `pdeloom check` finds, on dummy data.

    Args:
        model_type: The model's class, or its name as `my_package.module:Class`.
        **settings: The other keys of a config's `model` section.
    """
    model = {**settings, "type": model_type}
    document = with_references({"model": model, "data": "none", "steps": _STEPS})
    return list(check(TrainConfig.parse(document, "check_model"), usual_cases()))


def usual_cases() -> dict[str, list[Description]]:
    square, pair = _source("square", (16, 16), "u"), _source("pair", (16, 24), "uv")
    return {
        "16 x 16": [square],
        "16 x 24, two fields": [pair],
        "15 x 9, walls": [_source("odd", (15, 9), "u", "wall")],
        "a line of 32": [_source("line", (32,), "u")],
        "two sources": [square, pair],
        "inputs and a mask": [square, _with_inputs(pair)],
    }


def check(config: TrainConfig, cases: dict[str, list[Description]]) -> Iterator[CheckResult]:
    """A model may refuse some of the cases, with a UsageError while it is built, but not all."""
    usual = max(2, config.model.frames_read or 2)
    config = config.replace(
        history=usual if config.history == "auto" else config.history, horizon=2
    )
    refusals = []
    for name, sources in cases.items():
        try:
            fitted = config.replace(model=config.model.resolved_for(sources))
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(config.seed)
                found = list(_check_case(name, fitted, sources))
        except UsageError as error:
            refusals.append(error)
            found = [CheckResult(name, "build", "refused", str(error))]
        yield from found
    if len(refusals) == len(cases):
        raise refusals[0]


def _check_case(
    name: str, config: TrainConfig, sources: Sequence[Description]
) -> Iterator[CheckResult]:
    checks: dict[str, Callable[[Emulator, TrainConfig], None]] = {
        "shapes": _shapes,
        "independent samples": _independence,
        "gradients": _gradients,
        "learning": _learning,
        "save and load": _round_trip,
    }
    title = "build"
    try:
        emulator = dummy_emulator(config, sources)
        check_grids(emulator.model, sources, emulator.history)
        for title, run in checks.items():
            run(emulator, config)
            yield CheckResult(name, title, "passed")
    except Exception as error:  # it is the user's code that runs here
        if title == "build" and isinstance(error, UsageError):
            raise
        kind = "" if isinstance(error, _FailedError | UsageError) else f"{type(error).__name__}: "
        yield CheckResult(name, title, "failed", f"{kind}{error}")


def _rollouts(emulator: Emulator, histories: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    found = []
    for name, history in histories.items():
        known = emulator.known(name)
        inputs = typical_inputs(known, known.description.grid, len(history), history.shape[1] + 3)
        found.append(torch.stack(list(emulator.stepper(name).frames(history, 3, inputs)), 1))
    return found


def _histories(emulator: Emulator) -> dict[str, torch.Tensor]:
    shapes = {name: known.description.frame_shape for name, known in emulator.sources.items()}
    return {name: torch.randn(3, emulator.history, *shape) for name, shape in shapes.items()}


def _shapes(emulator: Emulator, config: TrainConfig) -> None:
    histories = _histories(emulator)
    for history, frames in zip(histories.values(), _rollouts(emulator, histories), strict=True):
        grid = [size // emulator.finest_factor for size in history.shape[3:]]
        if list(frames[:, 0].shape) != (wanted := [3, history.shape[2], *grid]):
            raise _FailedError(f"A frame is {list(frames[:, 0].shape)}, and should be {wanted}.")
        if not frames.isfinite().all():
            raise _FailedError("Three steps from its initial weights are not finite.")


def _independence(emulator: Emulator, config: TrainConfig) -> None:
    histories = _histories(emulator.eval())
    together = _rollouts(emulator, histories)
    apart = _rollouts(emulator, {name: history[:2] for name, history in histories.items()})
    if any((a[:2] - b).norm() > 1e-3 * b.norm() for a, b in zip(together, apart, strict=True)):
        raise _FailedError(
            "In evaluation mode, a sample's prediction depends on the rest of its batch or on "
            "chance. Results would change with the batch size."
        )


def _stage(emulator: Emulator) -> Stage:
    decodes = emulator.model.resolutions.decodes is not None
    return Stage(objective="decoding" if decodes else "rollout", rollout=2, loss="mse")


def _gradients(emulator: Emulator, config: TrainConfig) -> None:
    stage = _stage(emulator)
    objective = stage_objective(emulator, stage, False)
    for name, known in emulator.sources.items():
        objective(random_batch(emulator, known.description, stage, 2)).backward()
        gradients = {key: p.grad for key, p in emulator.model.named_parameters()}
        emulator.zero_grad()
        if unused := [key for key, gradient in gradients.items() if gradient is None]:
            raise _FailedError(
                f"A batch of '{name}' gives no gradient to {', '.join(unused[:5])}. ZeRO needs "
                "every parameter in every step."
            )
        if bad := [key for key, g in gradients.items() if g is not None and not g.isfinite().all()]:
            raise _FailedError(f"The gradient of {', '.join(bad[:5])} is not finite.")


def _learning(emulator: Emulator, config: TrainConfig) -> None:
    stage, source = _stage(emulator), next(iter(emulator.sources.values())).description
    engine = Engine(stage_objective(emulator, stage, False), config, {})
    batch = random_batch(emulator, source, stage, 2)

    def loss() -> float:
        # With the same dropout masks before and after.
        with torch.random.fork_rng(devices=[]):
            return engine.objective(batch).item()

    before = loss()
    for done in range(_STEPS):
        engine.step([batch], 3e-4, done)
    if not (after := loss()) < before:
        raise _FailedError(
            f"{_STEPS} steps on one batch took the loss from {before:.4g} to {after:.4g}."
        )


def _round_trip(emulator: Emulator, config: TrainConfig) -> None:
    with TemporaryDirectory() as folder:
        save_emulator(emulator, Location.of(folder))
        loaded = load_emulator(Location.of(folder), config.model.imports)
    histories = _histories(emulator.eval())
    pairs = zip(_rollouts(emulator, histories), _rollouts(loaded, histories), strict=True)
    if not all(torch.allclose(before, after, atol=1e-5) for before, after in pairs):
        raise _FailedError(
            "It predicts otherwise once saved and loaded. Keep every random or learned tensor "
            "in a parameter or a persistent buffer."
        )


def _with_inputs(source: Description) -> Description:
    """One of each kind."""
    inputs = [
        Input(name=f"input {number}", offset=offset, in_time=in_time)
        for number, (offset, in_time) in enumerate(product([(), (0.5, 0.5)], [False, True]))
    ]
    return source.replace(inputs=inputs, fields=[f.replace(masked=True) for f in source.fields])


def _source(
    name: str, shape: tuple[int, ...], fields: str, boundary: Any = "periodic"
) -> Description:
    grid = Grid(shape=shape, domain=((0, 1),) * len(shape), boundary=(boundary,) * len(shape))
    named = tuple(Field(name=field, offset=(0.5,) * len(shape)) for field in fields)
    return Description(name=name, grid=grid, fields=named, dt=1)
