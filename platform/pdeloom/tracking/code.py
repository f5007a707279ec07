"""Which code made a run."""

import json
import subprocess
from importlib import metadata
from pathlib import Path

import pdeloom
from pdeloom.base.source_code import source_digest

_PACKAGE = Path(pdeloom.__file__).parent


def code_version() -> dict[str, str]:
    """Tags for a run. The digest of the source is there even where git is not."""
    tags = {"pdeloom.version": pdeloom.__version__, "pdeloom.code": source_digest(_PACKAGE)}
    if commit := _git("rev-parse", "HEAD"):
        dirty = bool(_git("status", "--porcelain", "--", "."))
        tags |= {"mlflow.source.git.commit": commit, "pdeloom.uncommitted": str(dirty).lower()}
    elif commit := _installed_commit():
        tags["mlflow.source.git.commit"] = commit
    return tags


def _git(*arguments: str) -> str:
    # An installed copy may sit inside some other project's checkout.
    if not (_PACKAGE.parents[1] / ".git").exists():
        return ""
    try:
        done = subprocess.run(["git", *arguments], cwd=_PACKAGE, capture_output=True, text=True)
    except OSError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def _installed_commit() -> str:
    try:
        origin = metadata.distribution("pdeloom").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return ""
    return str(json.loads(origin or "{}").get("vcs_info", {}).get("commit_id", ""))
