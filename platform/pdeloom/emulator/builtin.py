"""The pretrained models that come in the package, as builtin:NAME."""

from pathlib import Path

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.storage import Location

PREFIX, FOLDER = "builtin:", Path(__file__).resolve().parents[1] / "pretrained"
# What a card calls the earlier run that a model in the package went on from.
UNSHIPPED_PARENT = f"{PREFIX}base-start"


def folder_of(reference: str) -> Location:
    """Of a built-in model, or of one at a path or URI."""
    if not reference.startswith(PREFIX):
        return Location.of(reference)
    known = [PREFIX + folder.name for folder in FOLDER.glob("*/")]
    if reference not in known:
        raise UsageError(f"There is no model {reference}. {suggest(reference, known)}")
    return Location.of(FOLDER / reference.removeprefix(PREFIX))
