"""Telling one state of some Python code from another."""

import hashlib
from pathlib import Path


def source_digest(path: Path) -> str:
    """Of a file, or of the modules in a folder and below."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
        digest.update(file.relative_to(path).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()[:16]
