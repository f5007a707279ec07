"""What long rollouts look like, beside the data and their solver. None of it needs their truth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pdeloom.base.errors import RunError
from pdeloom.base.progress import console
from pdeloom.data.manifest import Clip, Split
from pdeloom.data.recipe import recipe_of
from pdeloom.data.shard_task import solved_frames
from pdeloom.emulator.card import FreeRunRecord
from pdeloom.evaluation import physics
from pdeloom.evaluation.evaluate import Case
from pdeloom.evaluation.free_frames import free_rollouts, starts_of
from pdeloom.evaluation.long_statistics import judge
from pdeloom.evaluation.measures import counted
from pdeloom.evaluation.rollouts import batches, weights_of
from pdeloom.fields.coarsening import coarsen_description
from pdeloom.fields.description import Description
from pdeloom.fields.masks import mean
from pdeloom.fields.resampling import resample

PERCENTILES = (0.1, 1, 5, 10, 25, 50, 75, 90, 95, 99, 99.9)
_ROLLOUTS, _SOLVED, _LOOKS, _DATA_FRAMES, _POINTS = 64, 8, 100, 1024, 256
# Fewer frames of a large grid are looked at: this many points in all.
_DATA_POINTS = 1 << 24

# What the solver may take, going by its speed when the data were generated.
_SOLVER_SECONDS = 120

# By measure, [rollout, look, field, ...].
Looks = dict[str, Tensor]


@dataclass(frozen=True)
class FreeRun:
    """What `evaluate --json` prints as `free_run`. See docs/evaluation.md."""

    steps: int
    rollouts: int
    blown_up: int
    first_blow_up_step: int | None
    # The rest leave out the rollouts that blew up. These two are the worst at any step looked at.
    drift: float | None
    divergence: float | None
    # Each by model, data and solver. The model's and solver's are of the run's second half.
    distribution: dict[str, dict[str, dict[str, Any]]]
    energy: dict[str, dict[str, float]]
    energy_spectrum: dict[str, Any] | None
    # Each field's mean and spread, of the model and the solver from the same starts.
    by_step: dict[str, Any]
    # What is wrong with the energies and means, and whether the reference could tell.
    wrong_statistics: list[str] | None
    conclusive: bool

    @property
    def record(self) -> FreeRunRecord:
        """What a verdict and a model's card keep of it."""
        return FreeRunRecord.model_validate(vars(self))

    def warnings(self) -> list[str]:
        if not self.blown_up:
            return []
        return [
            f"{self.blown_up} of {self.rollouts} free rollouts blew up within {self.steps:,} "
            f"steps, the first at step {self.first_blow_up_step}."
        ]


def free_run(
    case: Case, split: str, steps: int, solve: bool = True, most: int = _ROLLOUTS
) -> FreeRun:
    source = coarsen_description(case.reader.description, case.factor)
    starts = starts_of(case.windows, case.emulator.history, most)
    looked = sorted({-(-steps * n // _LOOKS) for n in range(1, _LOOKS + 1)})
    model, lost_at = _of_model(case, source, starts, looked)
    stable, solver = lost_at == 0, _of_solver(case, source, split, starts, looked) if solve else {}
    runs = {"model": _of(model, stable), "solver": solver}
    frames = _data_frames(case)
    everyone = _second_halves(runs) | {"data": _of_data(case, source, frames)}
    if solver and runs["model"]:
        shared = stable[: len(solver["mean"])].nonzero()[:, 0]
        runs = {"model": _of(model, shared), "solver": _of(solver, shared)}
    late, faults, conclusive = _second_halves(runs), None, False
    if "model" in everyone:
        ours = late.get("model", everyone["model"])
        faults, conclusive = judge(
            source, ours, late.get("solver"), everyone["data"], frames, steps
        )
    worst = {key: value[stable].max().item() for key, value in model.items() if stable.any()}
    return FreeRun(
        steps=steps,
        rollouts=len(starts),
        blown_up=int((~stable).sum()),
        first_blow_up_step=None if stable.all() else int(lost_at[~stable].min()),
        drift=worst.get("drift"),
        divergence=worst.get("divergence"),
        distribution={who: _distribution(looks, source) for who, looks in everyone.items()},
        energy={who: _energy(looks, source) for who, looks in everyone.items()},
        energy_spectrum=_spectra(everyone, source),
        by_step={"step": looked} | {who: _curves(run, source) for who, run in runs.items() if run},
        wrong_statistics=faults,
        conclusive=conclusive,
    )


def _second_halves(runs: dict[str, Looks]) -> dict[str, Looks]:
    return {
        who: _of(run, (slice(None), slice(run["mean"].shape[1] // 2, None)))
        for who, run in runs.items()
        if run
    }


def _of_model(
    case: Case, source: Description, starts: Sequence[Clip], looked: list[int]
) -> tuple[Looks, Tensor]:
    """With the step at which each rollout blew up, or 0."""
    parts, lost_at, wanted = [], [], set(looked)
    for history, frames, weights in free_rollouts(
        case.stepper, case.reader, starts, looked[-1], case.factor
    ):
        start = resample(history[:, -1], case.reader.description, 1, case.factor)
        looks, first = [], torch.zeros(len(history), dtype=torch.long)
        for step, (frame, lost) in enumerate(frames, 1):
            first[lost.cpu() & (first == 0)] = step
            if step in wanted:
                looks.append(_look(frame, start, source, weights))
        # Where all blew up, the frames ended early, and none of them counts.
        looks += [_look(start, start, source, weights)] * (len(looked) - len(looks))
        parts.append(_joined(looks, 1))
        lost_at.append(first)
    return _joined(parts, 0), torch.cat(lost_at)


def _of_solver(
    case: Case, source: Description, split: str, starts: Sequence[Clip], looked: list[int]
) -> Looks:
    """The first trajectories, solved again from their seeds and for longer, as time allows."""
    stored = case.reader.source
    # A longer run of a trajectory that was drawn again could be another one.
    if (recipe := recipe_of(stored)) is None or recipe.pde().discards:
        return {}
    recipe, wanted = recipe.replace(frames=starts[0].stop + looked[-1]), set(looked)
    seconds = stored.origin.get("solver_seconds_per_frame", 0) * recipe.times[-1] / recipe.dt
    if seconds > _SOLVER_SECONDS:
        console.print(f"The solver is left out: it would take {seconds:,.0f} s a trajectory.")
        return {}
    starts = starts[: int(_SOLVER_SECONDS / max(seconds, _SOLVER_SECONDS / _SOLVED))]
    seed, device = stored.origin["recipe"]["seed"], case.emulator.device.type

    def solve(indices: range) -> Iterator[Looks]:
        frames = solved_frames(recipe, seed, cast(Split, split), indices, device)
        for step, values in enumerate(islice(frames, starts[0].stop, None), 1):
            if step in wanted:
                frame = resample(torch.from_numpy(values), stored.description, 1, case.factor)
                yield _look(frame, None, source)

    try:
        with torch.inference_mode():
            return _joined(solve(range(len(starts))), 1)
    except RunError:  # the solver blew up
        return {}


def _data_frames(case: Case) -> list[Clip]:
    places = [(clip.trajectory, at) for clip in case.clips for at in range(clip.start, clip.stop)]
    # Evenly chosen places could fall on the same frames of each trajectory.
    count = min(_DATA_FRAMES, max(_LOOKS, _DATA_POINTS // case.reader.description.grid.points))
    chosen = sorted(np.random.default_rng(0).permutation(len(places))[:count])
    return [Clip(number, at, at + 1) for number, at in (places[n] for n in chosen)]


def _of_data(case: Case, source: Description, singles: Sequence[Clip]) -> Looks:
    def look(some: Sequence[Clip]) -> Looks:
        frame = resample(
            torch.from_numpy(case.reader.read(some)[:, 0]), case.reader.description, 1, case.factor
        )
        return _look(frame, None, source, weights_of(case.reader, some, case.factor, frame.device))

    return _joined(map(look, batches(case.reader, singles)), 0)


def _look(
    frame: Tensor, start: Tensor | None, source: Description, weights: Tensor | None = None
) -> Looks:
    frame = frame.double()
    values = frame.flatten(2)
    valid = counted(values, weights) if source.masked or weights is not None else None
    level = mean(values, valid)
    points = np.random.default_rng(0).permutation(values.shape[2])[:_POINTS].tolist()
    some = values[..., points]
    if weights is not None:
        shares = (torch.arange(_POINTS).to(weights) + 0.5).repeat(len(weights), 1) / _POINTS
        places = torch.searchsorted(weights.cumsum(1), shares)
        some = values.gather(2, places[:, None].expand(-1, values.shape[1], -1))
    found = {
        "mean": level,
        "variance": mean((values - level[..., None]) ** 2, valid),
        "values": some,
    }
    spectral = source.grid.is_even and not source.masked
    if spectral:
        found["spectrum"] = physics.energy_spectrum(frame, source.grid)
    if start is not None and any(field.conserved for field in source.fields):
        found["drift"] = physics.drift(frame, start.double(), source, weights)
    if start is not None and spectral and source.divergence_free:
        found["divergence"] = physics.divergence_error(frame, source)
    return {key: value[:, None].cpu() for key, value in found.items()}


def _joined(parts: Iterable[Looks], dim: int) -> Looks:
    lists = defaultdict(list)
    for part in parts:
        for key, value in part.items():
            lists[key].append(value)
    return {key: torch.cat(values, dim) for key, values in lists.items()}


def _of(looks: Looks, index: Any) -> Looks:
    """Empty if that leaves nothing."""
    return {key: part for key, value in looks.items() if (part := value[index]).numel()}


def _distribution(looks: Looks, source: Description) -> dict[str, dict[str, Any]]:
    means, found = looks["mean"].flatten(0, 1), {}
    spread = (looks["variance"].mean((0, 1)) + means.var(0, correction=0)).sqrt()
    for index, field in enumerate(source.fields):
        values = np.nanpercentile(looks["values"][:, :, index].numpy(), PERCENTILES) + field.datum
        found[field.name] = {
            "mean": means[:, index].mean().item() + field.datum,
            "std": spread[index].item(),
            "percentiles": dict(zip((f"{p:g}" for p in PERCENTILES), values.tolist(), strict=True)),
        }
    return found


def _energy(looks: Looks, source: Description) -> dict[str, float]:
    """Half the variance within a frame, which no offset changes."""
    energies = physics.by_quantity(looks["variance"].mean((0, 1)) / 2, source)
    return {name: energy.item() for name, energy in energies.items()}


def _spectra(everyone: dict[str, Looks], source: Description) -> dict[str, Any] | None:
    if "spectrum" not in everyone["data"]:
        return None
    shells = np.arange(everyone["data"]["spectrum"].shape[-1])
    found: dict[str, Any] = {"wavenumber": (physics.wavenumber_step(source.grid) * shells).tolist()}
    for who, looks in everyone.items():
        spectra = physics.by_quantity(looks["spectrum"].mean((0, 1)), source)
        found[who] = {name: spectrum.tolist() for name, spectrum in spectra.items()}
    return found


def _curves(looks: Looks, source: Description) -> dict[str, dict[str, list[float]]]:
    means, spreads = looks["mean"].mean(0).T, looks["variance"].mean(0).sqrt().T
    return {
        field.name: {"mean": (level + field.datum).tolist(), "std": spread.tolist()}
        for field, level, spread in zip(source.fields, means, spreads, strict=True)
    }
