"""A config's `data` entries: datasets that exist, and recipes that may have to be generated."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pdeloom.base.presets import presets
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset, open_dataset
from pdeloom.data.generation import finished
from pdeloom.data.recipe import Recipe, read_recipe
from pdeloom.training.resolving import SourceSummary


@dataclass(frozen=True)
class DataEntry:
    location: Location
    outlines: list[SourceSummary]
    recipe: Recipe | None
    # How a config names it, from any folder.
    reference: str

    @classmethod
    def of(cls, reference: str, storage: Location) -> "DataEntry":
        is_file = reference.endswith((".yaml", ".yml"))
        if is_file or (reference in presets("recipe") and not Path(reference).exists()):
            recipe = read_recipe(reference)
            outlines = [
                SourceSummary(
                    source.description().replace(symmetries=source.symmetries()),
                    source.frames if source.train else 0,
                    source.frames,
                )
                for source in recipe.sources.values()
            ]
            location = storage / f"datasets/{Path(reference).stem}-{recipe.digest}"
            return cls(
                location, outlines, recipe, str(Location.of(reference)) if is_file else reference
            )
        dataset = open_dataset(reference)
        outlines = [SourceSummary.of(reader) for reader in dataset.sources.values()]
        return cls(dataset.root, outlines, None, dataset.root.uri)

    def stored(self) -> Dataset | None:
        """None for a recipe that has yet to be generated."""
        return finished(self.recipe, self.location) if self.recipe else open_dataset(self.location)

    def open(self, generate: Callable[[Recipe, Location], Dataset]) -> Dataset:
        return generate(self.recipe, self.location) if self.recipe else open_dataset(self.location)
