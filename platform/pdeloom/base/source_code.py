"""A user's Python code: importing it, finding its files, and telling its states apart."""

import hashlib
import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pdeloom.base.errors import UsageError

# my_package.module:name
REFERENCE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")


def users_module(reference: str) -> ModuleType:
    # As under `python -m`, but last, so that a file here hides no installed package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return import_module(reference.partition(":")[0])
    except ImportError as error:
        raise UsageError(
            f"The model needs {reference}, but it cannot be imported ({error}). Install it, or "
            "run from the folder that holds it."
        ) from None


def source_of(module: str) -> Path:
    """The file, or the whole package, that it lies in."""
    top = sys.modules[users_module(module).__name__.partition(".")[0]]
    return Path(next(iter(getattr(top, "__path__", [])), None) or str(top.__file__)).resolve()


def source_digest(path: Path) -> str:
    """Of a file, or of the modules in a folder and below."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
        digest.update(file.relative_to(path).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()[:16]
