"""The end of a run: its best model, saved, tested, pictured and registered."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pdeloom.base.progress import console
from pdeloom.base.storage import Location, redact
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.card import Card, DataRecord
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import save_emulator
from pdeloom.evaluation.evaluate import Score, evaluate
from pdeloom.evaluation.overlap import mark_training_data
from pdeloom.evaluation.picture import rollout_picture
from pdeloom.tracking.code import code_version
from pdeloom.tracking.run import Run
from pdeloom.training.checkpoints import Checkpoints, Position
from pdeloom.training.config import TrainConfig
from pdeloom.training.hardware import driver_device
from pdeloom.training.plan import Plan, RunData


class Result(NamedTuple):
    run_id: str
    model: Location
    picture: Location
    split: str
    scores: dict[str, Score]
    validation_rel_l2: float | None
    # None while MLflow is down and the model waits in the outbox.
    registered: str | None = None


def conclude(plan: Plan, run: Run) -> Result:
    config, folder, data = plan.config, Location.of(plan.folder), RunData(plan)
    last = Checkpoints(folder).latest(console.print)
    emulator = Emulator.with_weights(last.blueprint, last.best or last.weights)
    emulator.to(driver_device(config))
    card = _card(plan, run, data, emulator, last.position)
    _set_card(emulator, card)
    split = next(
        s for s in ("test", "validation", "train") if all(r.source.clips(s) for r in data.readers)
    )
    scores = evaluate(emulator, data.readers, split)
    for name, score in scores.items():
        for warning in score.warnings():
            console.print(f"Warning: '{name}', {split} split: {warning}")
    errors = {split: {name: score.headline() for name, score in scores.items()}}
    _set_card(emulator, card.replace(errors=errors))
    model, picture = folder / "model", folder / "rollout.png"
    save_emulator(emulator, model)
    picture.write(rollout_picture(emulator, data.readers, split))
    if split == "test":
        for measure in ("rel_l2", "persistence_rel_l2"):
            run.log(
                config.steps,
                {(f"test/{measure}", n): getattr(s, measure) for n, s in scores.items()},
            )
    run.attach(picture)
    if config.register_model:
        run.register(config.name, model)
    return Result(run.id, model, picture, split, scores, last.position.best_score)


def _set_card(emulator: Emulator, card: Card) -> None:
    emulator.blueprint = emulator.blueprint.replace(card=card.model_dump())


def _card(plan: Plan, run: Run, data: RunData, emulator: Emulator, position: Position) -> Card:
    config, parent = plan.config, Card.of(emulator.blueprint).parent
    stage = config.stages[position.stage]
    factor = config.validated_factor(stage, emulator.model.resolutions)
    config = config.replace(horizon=config.validated_steps(stage))
    return Card(
        name=config.name,
        run_id=run.id,
        sweep_run_id=run.first_tags.get("mlflow.parentRunId"),
        # The source on disk may have been edited since the run began.
        code={key: run.first_tags.get(key, now) for key, now in code_version().items()},
        step=position.best_step or position.step,
        training_seconds=position.seconds,
        trained_with=position.hardware,
        datasets=tuple(_data_records(plan, data)),
        validation_rel_l2=position.best_score,
        validation_key=_validation_key(config, data.readers, factor),
        parent=parent and parent.replace(reference=redact(str(config.init_from))),
        trained_frames=mark_training_data([(r, data.training_clips(r)) for r in data.readers]),
    )


def _data_records(plan: Plan, data: RunData) -> Iterator[DataRecord]:
    for dataset in plan.datasets:
        root = Location.of(dataset.uri)
        readers = [reader for reader in data.readers if reader.root == root]
        if readers:
            origin = readers[0].source.origin
            yield DataRecord(
                uri=str(root),
                digest=dataset.digest,
                trajectories={reader.name: len(data.training_clips(reader)) for reader in readers},
                **{
                    key: origin[key]
                    for key in ("recipe", "recipe_digest", "files")
                    if key in origin
                },
            )


def _validation_key(config: TrainConfig, readers: Sequence[SourceReader], factor: int) -> str:
    """It covers the validation trajectories' numbers, and nothing of the other splits."""
    digest = hashlib.sha256(json.dumps([config.history, config.horizon, factor]).encode())
    for reader in sorted(readers, key=lambda reader: reader.name):
        for clip in reader.source.clips("validation")[: config.validation_trajectories]:
            shard, place = reader.source.locate(clip.trajectory)
            last = clip.start + int(config.history) + int(config.horizon) - 1
            first, last = (frame // shard.frames_per_batch for frame in (clip.start, last))
            checksums = [shard.checksum(place, batch) for batch in range(first, last + 1)]
            digest.update(json.dumps([reader.name, clip.start, checksums]).encode())
    return digest.hexdigest()[:16]
