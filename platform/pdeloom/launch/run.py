"""A run from start to end, on the driver: data, MLflow, the workers, the result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from mlflow import MlflowClient
from mlflow.entities import Run as Recorded

from pdeloom.base.documents import to_yaml
from pdeloom.base.errors import DivergedError, OutOfMemoryError, RunError, StoppedError
from pdeloom.base.home import storage_root
from pdeloom.base.progress import console
from pdeloom.base.source_code import MAIN, code_files
from pdeloom.base.storage import Location, redact
from pdeloom.data.dataset import Dataset
from pdeloom.data.generation import generate, run_here
from pdeloom.fields.description import Description
from pdeloom.launch.callbacks import Callbacks
from pdeloom.launch.capacity import WorkerRequest, unusable_gpus
from pdeloom.launch.cluster import is_embedded, ray_session
from pdeloom.launch.forgetting import seen_by_ancestors
from pdeloom.launch.generate import generate_on_ray
from pdeloom.launch.launchers import check_single_process
from pdeloom.launch.monitor import Listener, Monitor
from pdeloom.launch.request import Request
from pdeloom.launch.result import CONFIG_FILE, Result, conclude, parent_warnings
from pdeloom.launch.sharing import check_shared, check_tracking
from pdeloom.tracking.run import Run
from pdeloom.tracking.server import connect, experiment_id, registered_name
from pdeloom.tracking.sync import sync
from pdeloom.training.config import TrainConfig
from pdeloom.training.engines.plain import Engine
from pdeloom.training.events import Reporter
from pdeloom.training.group import Group
from pdeloom.training.hardware import local_device, no_cuda
from pdeloom.training.initial import initial_emulator, prepare
from pdeloom.training.loop import Trainer
from pdeloom.training.plan import RunData, RunPlan

PLAN_FILE, FOLDER_TAG = "plan.json", "pdeloom.folder"


def start_run(
    request: Request, tags: Mapping[str, str] | None = None, listener: Listener | None = None
) -> Result:
    config, client = request.config, connect()
    if config.register_model:
        # A registry may refuse the name, which should not come to light only after training.
        registered_name(config.name)
    sync(client)
    experiment = experiment_of(client, request)
    with workers_for(config, request.descriptions, request.places):
        datasets = open_data(request)
        draft = RunPlan.of(config, datasets, request.storage, request.typed)
        data = RunData(draft)
        for line in _startup_notes(request, data):
            console.print(line)
        emulator = initial_emulator(draft, data, request.parent, console.print)
        if emulator.card.parent:
            reference = redact(str(config.init_from))
            card = emulator.card.replace(parent=emulator.card.parent.replace(reference=reference))
            for warning in seen_by_ancestors(card, data, "validation", "test"):
                console.print(f"Warning: {warning}")
        kept = {r.name: emulator.model_config.kept(emulator.known(r.name)) for r in data.readers}
        lines = [
            f"Enforced for '{name}': {', '.join(some)}." for name, some in kept.items() if some
        ]
        console.print("\n".join(lines) or "Enforced: nothing.")
        settings = config.model_dump(mode="json")
        tags = {"mlflow.runName": request.title, **(tags or {}), **config.code_tags()}
        with Run.create(client, experiment, settings, datasets, tags) as run:
            folder = request.storage / f"runs/{run.id}"
            plan = draft.replace(folder=folder.uri)
            count = sum(parameter.numel() for parameter in emulator.parameters())
            console.print(f"Run {run.id}: {count:,} parameters, {config.length}, in {folder}")
            run.tag({FOLDER_TAG: str(folder), "parameters": str(count)})
            (folder / CONFIG_FILE).write(redact(to_yaml(settings)).encode())
            (folder / PLAN_FILE).write(redact(plan.model_dump_json(indent=1)).encode())
            run.attach(folder / CONFIG_FILE)
            prepare(plan, data, emulator)
            result = _train(plan, run, listener)
    return result._replace(registered=run.registered, verdict=run.verdict)


def continue_run(
    client: MlflowClient, run_id: str, plan: RunPlan, listener: Listener | None = None
) -> Result:
    check_single_process()
    sources = RunData(plan).descriptions  # refuses a dataset that has changed
    places = [Location.of(uri) for uri in (plan.folder, *(data.uri for data in plan.datasets))]
    with workers_for(plan.config, sources, places), Run(client, run_id) as run:
        run.first_tags = client.get_run(run_id).data.tags
        result = _train(plan, run, listener)
    return result._replace(registered=run.registered, verdict=run.verdict)


def open_data(request: Request) -> list[Dataset]:
    """Generates the missing ones, on Ray if the run is."""
    device = request.config.device
    here = partial(generate, run=partial(run_here, device=device))
    solve = here if request.config.engine == "plain" else partial(generate_on_ray, device=device)
    return [entry.open(solve) for entry in request.data]


def experiment_of(client: MlflowClient, request: Request) -> str:
    config = request.config
    return experiment_id(
        client, config.experiment or config.name, request.storage, chosen=bool(config.experiment)
    )


def run_folder(run: Recorded) -> Location:
    return Location.of(run.data.tags.get(FOLDER_TAG) or f"{storage_root()}/runs/{run.info.run_id}")


@contextmanager
def workers_for(
    config: TrainConfig, sources: Sequence[Description], places: list[Location]
) -> Iterator[None]:
    """A cluster that holds the run's workers, all of which reach `places`."""
    if config.engine == "plain":
        local_device(config.device)
        yield
        return
    with ray_session(code_files(config.imports)):
        from pdeloom.launch.nodes import await_workers, list_nodes

        check_tracking(list_nodes())
        await_workers(WorkerRequest.of(config, sources))
        check_shared(places, nodes := list_nodes())
        if config.device == "auto" and (problems := unusable_gpus(nodes)):
            # A laptop may have such a GPU by chance. A cluster's was asked for, and is paid for.
            if not is_embedded():
                raise no_cuda(problems[0])
            console.print(f"Training on CPUs. Ray reports a GPU, but {problems[0]}.")
        yield


def train_plan(plan: RunPlan, reporter: Reporter) -> None:
    if plan.config.engine == "plain":
        Trainer(plan, Engine, Group(local_device(plan.config.device)), reporter).run()
    else:
        from pdeloom.launch.ray_train import train_on_ray

        train_on_ray(plan, reporter)


def _startup_notes(request: Request, data: RunData) -> Iterator[str]:
    """What the run starts from and what is wrong with its data, printed before it trains."""
    if request.parent is not None:
        trained = request.parent.model_config.trained_on
        where = ", ".join(dataset.uri for dataset in request.parent.card.datasets) or "unknown data"
        yield redact(
            f"Parent: {request.config.init_from}, trained on {', '.join(trained)} in {where}."
        )
        yield from (
            f"Warning: {warning}"
            for warning in parent_warnings(request.parent.card, request.config)
        )
    yield from request.config.model.notes(data.descriptions)
    if request.config.crop:
        yield (
            f"Training on crops of {request.config.crop} cells, so the model looks only nearby. If "
            "a frame carries things further than an eighth of that, raise crop or set crop=null."
        )
    for reader in data.readers:
        yield from (f"Warning: '{reader.name}': {finding}" for finding in reader.source.findings)


def _train(plan: RunPlan, run: Run, listener: Listener | None) -> Result:
    callbacks = Callbacks(plan.config.callbacks, run.id, listener)
    monitor = Monitor(run, plan.config, callbacks)
    try:
        with monitor.watching():
            train_plan(plan, monitor)
        if callbacks.failure:
            raise callbacks.failure
        return conclude(plan, run)
    except (RunError, OSError) as error:
        cause = callbacks.failure if isinstance(error, StoppedError) else None
        kind = type(error) if isinstance(error, RunError) and not cause else RunError
        final = isinstance(error, DivergedError | OutOfMemoryError)
        hint = "" if final else f"\nTo go on: {_how_to_resume(plan.config, run.id)}"
        raise kind(f"{cause or error}{hint}") from None


def _how_to_resume(config: TrainConfig, run_id: str) -> str:
    modules = dict.fromkeys(name.partition(":")[0] for name in (*config.imports, *config.callbacks))
    if MAIN in modules:
        return f'repeat the call of pdeloom.train, with resume="{run_id}"'
    allow = "".join(f" --allow-import {module}" for module in modules)
    return f"pdeloom train --resume {run_id}{allow}"
