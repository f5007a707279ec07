"""What the audit reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "leakage",
    "duplicate",
    "near_duplicate",
    "non_finite",
    "absurd",
    "constant",
    "repeated_frame",
    "uneven_time",
    "constraint",
]

EXAMPLES = 3


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str


def examples(shown: Sequence[str], total: int) -> str:
    """The first few of many, so that a finding stays one line."""
    rest = total - min(len(shown), EXAMPLES)
    return "; ".join(shown[:EXAMPLES]) + (f"; and {rest} more" if rest > 0 else "")


def counted(count: int) -> str:
    return f"{count} trajectory" if count == 1 else f"{count} trajectories"
