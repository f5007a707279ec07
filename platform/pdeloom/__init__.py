"""Neural emulators of time-dependent PDEs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdeloom.base.errors import UsageError
    from pdeloom.data.dataset import open_dataset
    from pdeloom.importers.api import import_data
    from pdeloom.loading import load
    from pdeloom.solvers.registry import solve

__version__ = "0.1.0"
__all__ = ["UsageError", "import_data", "load", "open_dataset", "solve"]

# Resolved on first use, so that `pdeloom --help` does not wait for torch.
_HOMES = {
    "UsageError": "pdeloom.base.errors",
    "import_data": "pdeloom.importers.api",
    "load": "pdeloom.loading",
    "open_dataset": "pdeloom.data.dataset",
    "solve": "pdeloom.solvers.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pdeloom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
