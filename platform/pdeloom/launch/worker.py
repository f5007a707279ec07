"""What each Ray Train worker runs."""

from typing import Any

import ray
import ray.train.torch
import torch

from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.outage import outage
from pdeloom.launch.relay import RemoteReporter
from pdeloom.training.events import Event
from pdeloom.training.group import Group
from pdeloom.training.hardware import keep_freed_memory
from pdeloom.training.loop import Trainer
from pdeloom.training.plan import Plan


def work(arguments: dict[str, Any]) -> None:
    from pdeloom.training.engines.zero import ZeroEngine

    torch.set_num_threads(arguments["threads"])
    keep_freed_memory()
    relay, group = arguments["relay"], Group(ray.train.torch.get_device())
    reporter = RemoteReporter(relay)
    if group.leads:
        reporter.start()
        outage.say = lambda message: reporter.report(Event(-1, message=message))
    try:
        Trainer(Plan.model_validate_json(arguments["plan"]), ZeroEngine, group, reporter).run()
    except (UsageError, RunError) as error:
        reporter.close()
        ray.get(relay.fail.remote(error))
        raise
    finally:
        reporter.close()
