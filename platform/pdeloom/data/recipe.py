"""A recipe: everything that decides the numbers in a generated dataset. See docs/solvers.md."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pdeloom.base.documents import read_document
from pdeloom.base.errors import suggest
from pdeloom.base.settings import Settings
from pdeloom.data.manifest import SPLITS, Source, Split
from pdeloom.fields.coarsening import coarsen_description
from pdeloom.fields.description import Description, Input, Name, Symmetry
from pdeloom.solvers.equation import Equation
from pdeloom.solvers.initial_states import InitialState
from pdeloom.solvers.registry import find_system, grid_for
from pdeloom.solvers.symmetries import symmetries_of


class CoefficientRange(Settings):
    """The distribution of a coefficient that is sampled anew for each trajectory."""

    low: float
    """The lower limit of the range."""
    high: float
    """The upper limit of the range."""
    log: bool
    """Sample log-uniformly. Default: true for a positive range that spans a decade or more."""
    signed: bool = False
    """Negate each value with probability one half."""
    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The probability that a trajectory samples a value. Otherwise the coefficient is 0."""

    @model_validator(mode="before")
    @classmethod
    def _with_default(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) == 2:
            given = {"low": given[0], "high": given[1]}
        if not isinstance(given, dict):
            raise ValueError("write a range as {low: 1e-4, high: 1e-2}.")
        low, high = given.get("low"), given.get("high")
        numbers = isinstance(low, int | float) and isinstance(high, int | float)
        return {"log": numbers and 0 < 10 * low <= high * (1 + 1e-9), **given}  # type: ignore[operator]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}).")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must start above 0, not at {self.low:g}.")
        return self

    def draw(self, random: np.random.Generator) -> float:
        if self.log:
            value = math.exp(random.uniform(math.log(self.low), math.log(self.high)))
        else:
            value = random.uniform(self.low, self.high)
        sign = -1 if self.signed and random.random() < 0.5 else 1
        return sign * value if random.random() < self.share else 0.0

    @property
    def extremes(self) -> list[float]:
        ends = [self.low, self.high]
        return ends + [-end for end in ends] * self.signed + [0.0] * (self.share < 1)


class Long(Settings):
    """Longer training trajectories, which cover the states that long rollouts reach."""

    share: Annotated[float, Field(gt=0, le=1)]
    """The fraction of the training trajectories that are longer."""
    frames: PositiveInt
    """The number of frames in each of them."""


class SourceRecipe(Settings):
    """Trajectories of one equation. `Recipe` fills in the name, from its key in `sources`."""

    name: Name
    """The source's name, which is its key in `sources`."""
    equation: str
    """The equation's name, as for `pdeloom.solve`."""
    coefficients: dict[str, Any] = {}  # noqa: RUF012
    """The equation's settings. A range such as {low: 1e-4, high: 1e-2} is sampled per trajectory.
    """
    initial: dict[str, Any] = {}  # noqa: RUF012
    """The settings of the equation's random initial condition."""
    domain: tuple[tuple[float, float], ...] | None = None
    """One [low, high] per axis. Default: the equation's standard domain."""
    grid: tuple[PositiveInt, ...]
    """The number of stored points along each axis."""
    refine: PositiveInt = 1
    """How many times finer the solver's grid is than the stored one, along each axis."""
    fields: tuple[str, ...] | None = None
    """The fields to store. Default: all."""
    start_time: NonNegativeFloat = 0.0
    """The time of the first stored frame. The solver starts at 0, so this is the burn-in."""
    dt: PositiveFloat
    """The time between stored frames. The solver chooses its own steps."""
    frames: PositiveInt
    """The number of frames in each trajectory."""
    train: NonNegativeInt = 0
    """The number of training trajectories."""
    validation: NonNegativeInt = 0
    """The number of validation trajectories."""
    test: NonNegativeInt = 0
    """The number of test trajectories."""
    long: Long | None = None
    """Make some training trajectories longer, as in {share: 0.05, frames: 100}."""
    hidden: bool = False
    """Do not store the sampled coefficients, so that a model must infer them from its history."""
    per_shard: PositiveInt = 32
    """The most trajectories in a shard, which is one worker's task and a GPU's batch."""
    scored_from: PositiveInt | None = None
    """The first frame to score, if a published evaluation protocol fixes one."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = self.solver_description().field_names
        self.initial_state()
        pde = self.pde()
        for name, drawn in self.drawn.items():
            if not isinstance(getattr(pde, name), float):
                raise ValueError(f"coefficients.{name} is not a real number, so cannot be drawn.")
            for end in drawn.extremes:
                pde.parse({**dict(pde), name: end}, "coefficients")
        if self.fields is not None and not self.fields:
            raise ValueError(f"`fields` is empty. Choose from: {', '.join(known)}.")
        for name in self.fields or ():
            if name not in known:
                raise ValueError(f"{self.equation} has no field '{name}'. {suggest(name, known)}")
        if self.frames < 2:
            raise ValueError("a trajectory needs at least two frames. Set frames to 2 or more.")
        if not any(self.sizes.values()):
            raise ValueError("it has no trajectories. Set train, validation or test above 0.")
        return self

    @property
    def sizes(self) -> dict[Split, int]:
        return {split: getattr(self, split) for split in SPLITS}

    def batches(self) -> Iterator[tuple[Split, range, Self]]:
        """Groups of equally long trajectories: the split, their indices and their recipe."""
        for split, count in self.sizes.items():
            longer = int(self.long.share * count) if self.long and split == "train" else 0
            if count > longer:
                yield split, range(count - longer), self
            if self.long and longer:
                frames = max(self.frames, self.long.frames)
                yield split, range(count - longer, count), self.replace(frames=frames)

    @property
    def times(self) -> list[float]:
        return [self.start_time + frame * self.dt for frame in range(self.frames)]

    @property
    def drawn(self) -> dict[str, CoefficientRange]:
        return {
            name: CoefficientRange.parse(given, f"coefficients.{name}")
            for name, given in self.coefficients.items()
            if isinstance(given, dict | list | tuple)
        }

    def pde(self, parameters: Mapping[str, float] | None = None) -> Equation:
        """The equation. A sampled coefficient that is not given takes its limit farthest from 0."""
        ends = {name: max(one.low, one.high, key=abs) for name, one in self.drawn.items()}
        coefficients = {**self.coefficients, **ends, **(parameters or {})}
        return find_system(self.equation).equation.parse(coefficients, "coefficients")

    def parameters(
        self, seed: int, split: Split, indices: Iterable[int], *attempt: str
    ) -> list[dict[str, float]]:
        """Each trajectory's sampled coefficients, each from an independent random stream."""
        drawn = self.drawn.items()
        return [
            {name: one.draw(self.random(seed, split, index, name, *attempt)) for name, one in drawn}
            for index in indices
        ]

    def initial_state(self) -> InitialState:
        return find_system(self.equation).initial.parse(self.initial, "initial")

    def solver_description(self) -> Description:
        """All the fields, on the solver's grid."""
        pde, drawn = self.pde(), self.drawn
        grid = grid_for(pde, [size * self.refine for size in self.grid], self.domain)
        forced = pde.forcing_has_mean(grid)
        return Description(
            name=self.name,
            grid=grid,
            fields=tuple(f.replace(conserved=f.conserved and not forced) for f in pde.fields),
            inputs=tuple(Input(name=name) for name in sorted(drawn) if not self.hidden),
            dt=self.dt,
            start_time=self.start_time,
            equation=self.equation,
            coefficients={k: v for k, v in pde if not isinstance(v, bool | str) and k not in drawn},
            options={
                k: v for k, v in pde.model_dump(exclude_defaults=True).items() if isinstance(v, str)
            },
            scored_from=self.scored_from,
            divergence_free=pde.divergence_free,
        )

    def description(self) -> Description:
        """The stored fields, on the stored grid."""
        whole = coarsen_description(self.solver_description(), self.refine)
        kept = [f for f in whole.fields if self.fields is None or f.name in self.fields]
        broken = {field.vector for field in whole.fields if field not in kept}
        return whole.replace(
            fields=tuple(f.replace(vector=None) if f.vector in broken else f for f in kept),
            divergence_free=tuple(v for v in whole.divergence_free if v not in broken),
        )

    def symmetries(self) -> tuple[Symmetry, ...]:
        whole, stored = self.replace(fields=None).description(), self.description()
        found = tuple(symmetries_of(self.pde(), whole))
        # A vector component stored without the others cannot be rotated or reflected.
        lost = set(whole.fields) - set(stored.fields)
        return found[:1] if any(f.vector and f.name in stored.field_names for f in lost) else found

    def resolved(self) -> dict[str, Any]:
        """The settings that decide the numbers, with every default written out."""
        description = self.description()
        ranges = {name: one.model_dump(exclude_defaults=True) for name, one in self.drawn.items()}
        idle = {"name", "scored_from", *["hidden"] * (not self.hidden)}
        return self.model_dump(mode="json", exclude=idle, exclude_none=True) | {
            "coefficients": self.pde().model_dump(mode="json") | ranges,
            "initial": self.initial_state().model_dump(mode="json"),
            "domain": [list(axis) for axis in description.grid.domain],
            "fields": list(description.field_names),
        }

    def random(self, seed: int, split: Split, index: int, *purpose: str) -> np.random.Generator:
        """A trajectory's random generator, seeded by these arguments and the source's name."""
        key = json.dumps([seed, self.name, split, index, *purpose]).encode()
        return np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest()))


class Recipe(Settings):
    """A dataset to generate, made of one or more sources."""

    name: Name
    """The recipe's name. Default: that of its file."""
    seed: NonNegativeInt = 0
    """The seed of all initial conditions and sampled coefficients."""
    sources: dict[str, SourceRecipe]
    """The sources by name. A null removes one that is inherited through `extends`."""

    @model_validator(mode="before")
    @classmethod
    def _name_sources(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("sources"), dict):
            return given
        # A null drops a source, as from a recipe that this one extends.
        sources = {
            name: {"name": name, **source} if isinstance(source, dict) else source
            for name, source in given["sources"].items()
            if source is not None
        }
        return {**given, "sources": sources}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.sources:
            raise ValueError("`sources` is empty. Give it at least one, under its name.")
        for key, source in self.sources.items():
            if source.name != key:
                raise ValueError(f"sources.{key}: a source is named by its key. Remove `name`.")
        return self

    @property
    def digest(self) -> str:
        """The same for any two recipes that make the same dataset, whatever they are called."""
        text = json.dumps([self.seed, *self.resolved()["sources"].items()], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def resolved(self) -> dict[str, Any]:
        """The recipe with every default written out. It can be read again as a recipe."""
        sources = {name: source.resolved() for name, source in self.sources.items()}
        return {"name": self.name, "seed": self.seed, "sources": sources}


def recipe_of(source: Source) -> SourceRecipe | None:
    """What a stored source was generated from; None if it was imported."""
    settings = source.origin.get("recipe", {}).get("sources", {}).get(source.name)
    return settings and SourceRecipe.parse({**settings, "name": source.name}, "The manifest")


def read_recipe(reference: str, overrides: Iterable[str] = ()) -> Recipe:
    """The recipe in a YAML file or a preset, with KEY=VALUE overrides."""
    document = read_document(reference, "recipe", overrides)
    return Recipe.parse({"name": Path(reference).stem, **document}, reference)
