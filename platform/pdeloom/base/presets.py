"""The configs and recipes that come with pdeloom. A file holds several, with `---` between them."""

import re
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["config", "recipe"]

# Name prefix of partial configs, such as a model or a schedule, which other configs extend.
PART = "parts/"

_FOLDERS = {"config": "jobs/configs", "recipe": "datasets"}


class Preset(NamedTuple):
    path: Path
    text: str

    @property
    def summary(self) -> str:
        """Its opening comment."""
        comment = takewhile(lambda line: line.startswith("#"), self.text.splitlines())
        return " ".join(line.lstrip("# ") for line in comment)


@cache
def all_presets(kind: Kind) -> dict[str, Preset]:
    """All presets by name, partial ones included, from the wheel or the source checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package / "presets" if (package / "presets").is_dir() else package.parents[1]
    found = {}
    for path in (root / _FOLDERS[kind]).rglob("*.yaml"):
        for text in path.read_text("utf-8").split("---\n"):
            named = kind == "config" and re.search(r"^name: (\S+)", text, re.MULTILINE)
            found[named[1] if named else path.stem] = Preset(path, text)
    return dict(sorted(found.items()))


def presets(kind: Kind) -> dict[str, Preset]:
    return {name: one for name, one in all_presets(kind).items() if not name.startswith(PART)}
