"""One sentence that says whether a model can be relied on for a source."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pdeloom.emulator.card import FreeRunRecord

Grade = Literal["good", "limited", "bad"]

# A model whose error is above this share of the best baseline's has gained little.
_CLEAR_GAIN = 0.5
_OPENINGS: dict[str, Grade] = {
    "Not reliable": "bad",
    "No better than a baseline": "bad",
    "Not proven": "limited",
    "Little better than a baseline": "limited",
    "For short rollouts only": "limited",
    "Accurate": "good",
}


class Evidence(NamedTuple):
    nrmse: float
    baselines: Mapping[str, float]
    steps: int
    windows: int
    blown_up: int
    # Of the scored trajectories, those that the model or an ancestor trained on.
    seen_in_training: int
    free_run: FreeRunRecord | None


def verdict(found: Evidence) -> str:
    """A sentence that opens with the most serious finding, followed by the supporting figures."""
    name, best = min(found.baselines.items(), key=lambda item: item[1])
    ratio, free = found.nrmse / best if best else float("inf"), found.free_run
    against = f"{ratio:.2g} times that of {name}" if best else f"where {name} has no error"
    facts = [f"over {found.steps} step(s), the nRMSE is {found.nrmse:.3g}, {against}"]
    if found.blown_up:
        facts = [f"{found.blown_up} of {found.windows} windows of {found.steps} step(s) blew up"]
    if found.seen_in_training:
        facts.append(f"{found.seen_in_training} of the trajectories were training data")
    facts.append(free.in_words() if free else "long rollouts were not checked")
    applies = (
        found.blown_up,
        not ratio < 1,
        found.seen_in_training,
        ratio > _CLEAR_GAIN,
        free and (free.blown_up or free.wrong_statistics),
        True,
    )
    opening = next(words for words, holds in zip(_OPENINGS, applies, strict=True) if holds)
    return f"{opening}: {'; '.join(facts)}."


def rank(sentence: str) -> int:
    """A verdict's rank, where 0 is the worst."""
    return list(_OPENINGS).index(sentence.partition(":")[0])


def grade(sentence: str) -> Grade:
    """A verdict's grade, which decides its colour in reports."""
    return _OPENINGS[sentence.partition(":")[0]]
