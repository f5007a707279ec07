"""Where state lives: MLflow's database, runs and generated data."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    """`PDELOOM_HOME`, or a folder in the user's data directory. Always absolute."""
    chosen = os.environ.get("PDELOOM_HOME") or user_data_path("pdeloom")
    return Path(chosen).expanduser().resolve()


def storage_root() -> str:
    """Where runs and generated datasets go: `PDELOOM_STORAGE`, which may be a URI, or the home."""
    return os.environ.get("PDELOOM_STORAGE") or str(home())
