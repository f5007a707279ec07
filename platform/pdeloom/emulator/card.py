"""A model's card: where it came from and how it scored. It holds its parent's, and so on up."""

from collections.abc import Iterator
from typing import Any

from pydantic import ConfigDict

from pdeloom.base.settings import Settings


class _Record(Settings):
    # Prediction does not depend on a card, so one from a later release must not stop it.
    model_config = ConfigDict(extra="ignore", allow_inf_nan=True)


class DataRecord(_Record):
    uri: str
    digest: str
    # By source: how many trajectories the run trained on.
    trajectories: dict[str, int] = {}  # noqa: RUF012
    # The resolved recipe of a generated dataset, or the files of an imported one.
    recipe: dict[str, Any] | None = None
    recipe_digest: str | None = None
    files: tuple[dict[str, Any], ...] = ()
    # By source: what the audit found on import.
    findings: dict[str, list[str]] = {}  # noqa: RUF012


class FreeRunRecord(_Record):
    steps: int
    rollouts: int
    blown_up: int
    # What is wrong with the statistics of the others, as clauses. None if they were not judged.
    wrong_statistics: tuple[str, ...] | None = None
    # Whether there was a solver, or statistically steady data, to judge them by.
    conclusive: bool = False

    def in_words(self) -> str:
        """A clause."""
        which = f"{self.blown_up or 'none'} of {self.rollouts} free rollouts blew up"
        if self.rollouts == 1:
            which = f"one free rollout {'blew up' if self.blown_up else 'stayed bounded'}"
        clause = f"{which} {'within' if 'blew' in which else 'for'} {self.steps:,} steps"
        if self.wrong_statistics:
            joint = "and in the others" if self.blown_up else "but in the long run"
            return f"{clause}, {joint} {' and '.join(self.wrong_statistics[:3])}"
        if self.blown_up or self.wrong_statistics is None:
            return clause
        if self.conclusive:
            return f"{clause}, and the long-run energy and mean are right"
        return f"{clause}, and the data are too far from steady to judge long-run statistics by"


class Parent(_Record):
    # A folder, a URI or models:/NAME/VERSION.
    reference: str = ""
    weights_sha256: str
    card: "Card"


class Card(_Record):
    name: str = ""
    run_id: str | None = None
    sweep_run_id: str | None = None
    code: dict[str, str] = {}  # noqa: RUF012
    step: int | None = None
    # Wall time in training steps, without that of its ancestors.
    training_seconds: float | None = None
    trained_with: str | None = None
    datasets: tuple[DataRecord, ...] = ()
    validation_nrmse: float | None = None
    validation_rel_l2: float | None = None
    # By source: the validation RMSE of each field that counts, and what nRMSE divides it by.
    validation_fields: dict[str, list[tuple[float | None, float]]] = {}  # noqa: RUF012
    # The coarsening of the stored grid that those errors are on.
    validation_factor: int | None = None
    # Two validation errors can be compared if and only if these are equal.
    validation_key: str | None = None
    # By source.
    free_runs: dict[str, FreeRunRecord] = {}  # noqa: RUF012
    verdicts: dict[str, str] = {}  # noqa: RUF012
    # Warnings of the sources that an ancestor was better on.
    degraded: dict[str, str] = {}  # noqa: RUF012
    # The command line, and not the config of this name, chose what it is validated on.
    retargeted: bool = False
    # By split, source and measure. JSON stores an infinite error as null.
    errors: dict[str, dict[str, dict[str, Any]]] = {}  # noqa: RUF012
    parent: Parent | None = None
    # Hashes of frames from the trajectories that it trained on. See evaluation/overlap.py.
    trained_frames: str = ""

    @property
    def kept_parent_weights(self) -> bool:
        """Fine-tuning found no checkpoint to prefer to the one that it began with."""
        return self.parent is not None and self.step == 0

    def ancestors(self) -> Iterator[Parent]:
        """Its parent, that one's parent, and so on."""
        if self.parent is not None:
            yield self.parent
            yield from self.parent.card.ancestors()

    def with_ancestors(self) -> list["Card"]:
        return [self, *(parent.card for parent in self.ancestors())]
