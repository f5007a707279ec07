"""A recipe: everything that decides the numbers in a generated dataset. See docs/solvers.md."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import (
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
from pdeloom.fields.description import Description, Name
from pdeloom.solvers.equation import Equation
from pdeloom.solvers.initial_states import InitialState
from pdeloom.solvers.registry import find_system, grid_for


class SourceRecipe(Settings):
    """Trajectories of one equation. `Recipe` fills in the name, from its key in `sources`."""

    name: Name
    equation: str
    coefficients: dict[str, Any] = {}  # noqa: RUF012
    initial: dict[str, Any] = {}  # noqa: RUF012
    domain: tuple[tuple[float, float], ...] | None = None
    # The stored grid. The solver's has `refine` times as many points along each axis.
    grid: tuple[PositiveInt, ...]
    refine: PositiveInt = 1
    # The fields to store; None is all of them.
    fields: tuple[str, ...] | None = None
    # The solver starts at time 0, and the first frame is stored at `start_time`.
    start_time: NonNegativeFloat = 0.0
    dt: PositiveFloat
    frames: PositiveInt
    train: NonNegativeInt = 0
    validation: NonNegativeInt = 0
    test: NonNegativeInt = 0
    # The most trajectories in a shard, which is one worker's task and a GPU's batch.
    per_shard: PositiveInt = 32

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = self.solver_description().field_names
        self.initial_state()
        if self.fields is not None and not self.fields:
            raise ValueError(f"`fields` is empty. Choose from: {', '.join(known)}.")
        for name in self.fields or ():
            if name not in known:
                raise ValueError(f"{self.equation} has no field '{name}'. {suggest(name, known)}")
        if self.frames < 2:
            raise ValueError("one frame shows no change. Set frames to 2 or more.")
        if not any(self.sizes.values()):
            raise ValueError("it has no trajectories. Set train, validation or test above 0.")
        return self

    @property
    def sizes(self) -> dict[Split, int]:
        return {split: getattr(self, split) for split in SPLITS}

    @property
    def times(self) -> list[float]:
        return [self.start_time + frame * self.dt for frame in range(self.frames)]

    def pde(self) -> Equation:
        return find_system(self.equation).equation.parse(self.coefficients, "coefficients")

    def initial_state(self) -> InitialState:
        return find_system(self.equation).initial.parse(self.initial, "initial")

    def solver_description(self) -> Description:
        """All the fields, on the solver's grid."""
        pde = self.pde()
        grid = grid_for(pde, [size * self.refine for size in self.grid], self.domain)
        forced = pde.forcing_has_mean(grid)
        return Description(
            name=self.name,
            grid=grid,
            fields=tuple(f.replace(conserved=f.conserved and not forced) for f in pde.fields),
            dt=self.dt,
            start_time=self.start_time,
            equation=self.equation,
            coefficients={key: value for key, value in pde if not isinstance(value, bool)},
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

    def resolved(self) -> dict[str, Any]:
        """The settings with every default written out."""
        description = self.description()
        return self.model_dump(mode="json", exclude={"name"}) | {
            "coefficients": self.pde().model_dump(mode="json"),
            "initial": self.initial_state().model_dump(mode="json"),
            "domain": [list(axis) for axis in description.grid.domain],
            "fields": list(description.field_names),
        }

    def random(self, seed: int, split: Split, index: int) -> np.random.Generator:
        """One trajectory's randomness, which depends on nothing but these and the name."""
        key = json.dumps([seed, self.name, split, index]).encode()
        return np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest()))


class Recipe(Settings):
    name: Name
    seed: NonNegativeInt = 0
    sources: dict[str, SourceRecipe]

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
