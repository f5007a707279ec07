"""Validation, shared among the workers so that its figures do not depend on their number."""

import math
from collections.abc import Sequence

from pdeloom.data.reader import SourceReader
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.measures import relative_l2
from pdeloom.evaluation.rollouts import rollouts
from pdeloom.training.group import Group


def validate(
    emulator: Emulator,
    readers: Sequence[SourceReader],
    steps: int,
    factor: int,
    limit: int,
    group: Group,
) -> dict[str, float]:
    """Each source's mean relative L2 over `steps`, on at most `limit` trajectories."""
    mine: dict[str, list[float]] = {}
    for reader in readers:
        if clips := reader.source.clips("validation")[:limit]:
            share, binding = clips[group.rank :: group.size], emulator.bind(reader.name)
            results = rollouts(emulator, binding, reader, share, steps, factor)
            mine[reader.name] = [
                error for r in results for error in relative_l2(r.prediction, r.truth).tolist()
            ]
    shares = group.gather(mine)
    errors = {name: [error for share in shares for error in share[name]] for name in mine}
    return {name: math.fsum(values) / len(values) for name, values in errors.items()}
