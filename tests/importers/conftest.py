import re
from itertools import count

import numpy as np
import pytest

import pdeloom


class Imported:
    def __init__(self, result):
        self.result = result
        self.dataset = pdeloom.open_dataset(result["uri"])
        (self.source,) = self.dataset.manifest.sources
        self.description = self.source.description
        self.grid = self.description.grid
        self.notes = " ".join(result["notes"])
        self.kinds = {finding["kind"] for finding in result["findings"]}

    @property
    def values(self):
        return np.stack(self.dataset.trajectories())

    def members(self, split):
        return [clip.trajectory for clip in self.source.clips(split)]

    def positions(self, axis, field=0):
        return self.grid.positions(axis, self.description.fields[field].offset[axis])


@pytest.fixture
def load(cli, tmp_path):
    """Runs `pdeloom import` into a new folder."""
    numbers = count()

    def run(*arguments):
        return Imported(cli.json("import", *arguments, "--out", tmp_path / f"out{next(numbers)}"))

    return run


@pytest.fixture
def advised(load, refusal):
    """Imports with the flag that the refusal advises, which `pattern` finds in it."""

    def run(pattern, *arguments):
        return load(*arguments, *re.search(pattern, refusal(*arguments))[0].split())

    return run


@pytest.fixture
def refusal(cli, tmp_path):
    """Runs a `pdeloom import` that must be refused and leave no file behind."""

    def run(*arguments):
        message = cli.refusal("import", *arguments, "--out", tmp_path / "refused")
        assert not [path for path in (tmp_path / "refused").rglob("*") if path.is_file()]
        return message

    return run
