"""What a training config may say. docs/training.md explains each setting."""

from itertools import accumulate
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from pdeloom.base.errors import OutOfMemoryError
from pdeloom.base.settings import Settings
from pdeloom.data.augmentation import Augment
from pdeloom.data.crops import Cropping
from pdeloom.fields.description import Description
from pdeloom.models.interface import Resolutions
from pdeloom.models.registry import AnyArchitecture
from pdeloom.objectives.objective import ObjectiveSettings
from pdeloom.training.optimizer import OptimizerSettings
from pdeloom.training.schedule import Schedule


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
# A null clears the weights of a config that this one extends.
Weights = Annotated[dict[str, NonNegativeFloat], BeforeValidator(lambda w: {} if w is None else w)]
Count = PositiveInt | Literal["auto"]

# Settings that change how fast a run goes, but not its numbers. A resumed run may change them.
OPERATIONAL = {
    "engine",
    "device",
    "workers",
    "cpus_per_worker",
    "wait_for_workers",
    "zero_stage",
    "zero_persistence_threshold",
    "checkpoint_every",
    "keep_checkpoints",
    "max_failures",
    "cache_mb",
    "compile",
    "experiment",
}


class Stage(ObjectiveSettings):
    """A stretch of a run with one objective and a fresh optimiser."""

    # Its part of the run's steps, relative to the other stages.
    share: PositiveFloat = 1.0
    lr_scale: PositiveFloat = 1.0
    noise_scale: NonNegativeFloat = 1.0
    schedule: Schedule | None = None
    # Parts of the model: the only ones to train, and ones to leave as they are.
    train: Names | None = None
    freeze: Names = ()
    # End the stage after this many validations in a row without a new best.
    patience: PositiveInt | None = None
    # Validate over fewer steps than the run's horizon, which a short rollout may not yet serve.
    horizon: PositiveInt | None = None
    # Shorten the pushforward, then the rollout, to fit short trajectories.
    shorten: bool = False


class TrainConfig(Settings):
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")] = "emulator"
    # In MLflow. Without one, it is the name.
    experiment: Annotated[str, StringConstraints(min_length=1, max_length=250)] | None = None
    data: Annotated[Names, Field(min_length=1)]
    # Train on these sources of the data alone.
    sources: Names = ()
    weights: Weights = {}  # noqa: RUF012
    data_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    augment: Augment = "none"
    # Train on random boxes of this many cells along each axis.
    crop: Annotated[int, Field(ge=8)] | Literal["auto"] | None = "auto"

    model: AnyArchitecture = Field(default_factory=dict, validate_default=True)
    init_from: str | None = None
    as_source: str | None = None
    history: Count = "auto"
    horizon: Count = "auto"
    scored_from: Count = "auto"

    steps: PositiveInt
    # A budget of wall time in training steps. `steps` then only sets the scale of `validate_every`.
    seconds: PositiveFloat | None = None
    seed: NonNegativeInt = 0
    batch_size: Annotated[int, Field(gt=0, le=65_536)] = 16
    micro_batches: PositiveInt = 1
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: Schedule = Schedule()
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)] = (Stage(),)
    # The most noise on a rollout's start, in units of each field's change per frame.
    relative_noise: NonNegativeFloat = 0.1
    # The weight of the distance from stepped latents to those of the true frames.
    consistency: NonNegativeFloat = 1.0
    # Hold the predictions to the totals and bounds that the data's description promises.
    keep_promises: bool = True
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    validate_every: Count = "auto"
    validation_trajectories: PositiveInt = 128
    # The last stage's validations also run this far without truth, to see a blow-up. 0 is off.
    free_steps: NonNegativeInt | Literal["auto"] = "auto"
    # Validate rollouts on the stored grid coarsened by this, rather than on the model's own.
    validation_factor: PositiveInt | None = None
    register_model: bool = True

    engine: Literal["deepspeed", "plain"] = "deepspeed"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: Count = "auto"
    cpus_per_worker: PositiveFloat | Literal["auto"] = "auto"
    wait_for_workers: NonNegativeInt | Literal["auto"] = "auto"
    compile: bool = False
    zero_stage: Annotated[int, Field(ge=0, le=3)] = 2
    zero_persistence_threshold: NonNegativeInt = 100_000
    checkpoint_every: PositiveInt = 500
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    max_failures: NonNegativeInt = 3
    cache_mb: NonNegativeFloat = 1024

    @model_validator(mode="before")
    @classmethod
    def _with_steps(cls, given: Any) -> Any:
        if isinstance(given, dict) and "steps" in given and given.get("data") is None:
            raise ValueError("it has no data of its own. Name a dataset with --data.")
        timed = isinstance(given, dict) and given.get("seconds") and given.get("steps") is None
        return given | {"steps": 1000} if timed else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch_size % self.micro_batches:
            raise ValueError(
                f"micro_batches ({self.micro_batches}) must divide batch_size ({self.batch_size})."
            )
        if self.engine == "plain" and self.workers not in ("auto", 1):
            raise ValueError(
                f"the plain engine is one process, not {self.workers} workers. "
                "Set engine=deepspeed, or leave out --workers."
            )
        if self.workers != "auto" and self.workers not in self.worker_counts():
            raise ValueError(
                f"{self.workers} workers cannot share a micro-batch of "
                f"{self.batch_size // self.micro_batches} evenly. Use one of "
                f"{self.worker_counts()} workers, or change batch_size."
            )
        if self.compile and self.engine == "deepspeed" and self.zero_stage == 3:
            raise ValueError(
                "ZeRO-3 gathers each layer as it is called, which a compiled step cannot do. "
                "Set zero_stage=2, or compile=false."
            )
        if self.as_source and not self.init_from:
            raise ValueError("as_source borrows from a model. Name one with --init-from.")
        return self

    @property
    def length(self) -> str:
        return f"{self.seconds:,g} seconds" if self.seconds else f"{self.steps:,} steps"

    @property
    def imports(self) -> tuple[str, ...]:
        """The user's code that training runs."""
        return self.model.imports

    def weight(self, source: str) -> float:
        if not self.sources:
            return self.weights.get(source, 1.0)
        return (self.weights.get(source) or 1.0) if source in self.sources else 0.0

    def cropping(self, source: Description, resolutions: Resolutions) -> Cropping | None:
        if not isinstance(self.crop, int) or source.grid.mesh:
            return None
        # Networks join up to four cells along an axis.
        return Cropping.of(source.grid, self.crop, 4 * resolutions.writes)

    def decisive(self) -> dict[str, Any]:
        """All that decides a run's numbers, apart from its data."""
        settings = self.model_dump(mode="json", exclude={"data", *OPERATIONAL})
        return settings | self.model.code_tags()

    def worker_counts(self) -> list[int]:
        size = self.batch_size // self.micro_batches
        return [count for count in range(1, size + 1) if size % count == 0]

    def out_of_memory(self) -> OutOfMemoryError:
        sizes = range(2 * self.micro_batches, self.batch_size + 1)
        finer = next((count for count in sizes if self.batch_size % count == 0), None)
        split = f"micro_batches={finer}, which splits each step further, or with " * bool(finer)
        return OutOfMemoryError(
            f"Training ran out of memory. Start again with {split}a smaller batch_size or "
            "cache_mb, or activation_checkpointing in a stage with a long rollout."
        )

    def validated_factor(self, stage: Stage, resolutions: Resolutions) -> int:
        common = self.validation_factor if stage.objective == "rollout" else None
        return common or stage.target_factor(resolutions)

    def staged(self) -> list[Stage]:
        """The stages, with what they leave to the run."""
        return [self._filled(stage) for stage in self.stages]

    def _filled(self, stage: Stage) -> Stage:
        noise, consistency = stage.relative_noise, stage.consistency
        if stage.objective != "rollout":
            # The run's noise is for rollouts, and only they have latents that drift.
            noise, consistency = noise or 0.0, 0.0
        return stage.replace(
            relative_noise=stage.noise_scale * (self.relative_noise if noise is None else noise),
            consistency=self.consistency if consistency is None else consistency,
        )

    def stage_steps(self) -> list[range]:
        """The steps of each stage. With very few steps, a stage may have none."""
        shares = [0.0, *accumulate(stage.share for stage in self.stages)]
        edges = [round(self.steps * share / shares[-1]) for share in shares]
        return [range(edges[index], edges[index + 1]) for index in range(len(self.stages))]


class FittedConfig(TrainConfig):
    """A config once `fit` has decided all that depends on the data."""

    history: PositiveInt
    horizon: PositiveInt
    scored_from: PositiveInt
    validate_every: PositiveInt
    free_steps: NonNegativeInt = 200
    crop: PositiveInt | None = None

    def validated_steps(self, stage: Stage) -> int:
        return min(self.horizon, stage.horizon or self.horizon)
