"""The end of a run: its best model, saved, tested, pictured and registered."""

from dataclasses import asdict
from typing import NamedTuple

from pdeloom.base.progress import console
from pdeloom.base.storage import Location
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import save_emulator
from pdeloom.evaluation.evaluate import Score, evaluate
from pdeloom.evaluation.picture import rollout_picture
from pdeloom.tracking.run import Run
from pdeloom.training.checkpoints import Checkpoints
from pdeloom.training.hardware import local_device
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
    config, folder, readers = plan.config, Location.of(plan.folder), RunData(plan).readers
    last = Checkpoints(folder).latest(console.print)
    emulator = Emulator.with_weights(last.blueprint, last.best or last.weights)
    emulator.to(local_device("cpu" if config.device == "cpu" else "auto"))
    split = next(
        s for s in ("test", "validation", "train") if all(r.source.clips(s) for r in readers)
    )
    scores = evaluate(emulator, readers, split)
    emulator.blueprint = emulator.blueprint.replace(
        card={
            "run_id": run.id,
            "step": last.position.best_step or last.position.step,
            "parent": config.init_from and str(config.init_from),
            "datasets": [{"uri": str(Location(d.uri)), "digest": d.digest} for d in plan.datasets],
            "validation_rel_l2": last.position.best_score,
            "errors": {split: {name: asdict(score) for name, score in scores.items()}},
        }
    )
    model, picture = folder / "model", folder / "rollout.png"
    save_emulator(emulator, model)
    picture.write(rollout_picture(emulator, readers, split))
    if split == "test":
        for measure in ("rel_l2", "persistence_rel_l2"):
            run.log(
                config.steps,
                {(f"test/{measure}", n): getattr(s, measure) for n, s in scores.items()},
            )
    run.attach(picture)
    run.register(config.name, model)
    return Result(run.id, model, picture, split, scores, last.position.best_score)
