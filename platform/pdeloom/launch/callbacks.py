"""A run's callbacks. They run once, on the driver, however many workers there are."""

from collections.abc import Sequence

from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.source_code import blamed_on, users_object
from pdeloom.launch.monitor import Listener
from pdeloom.tracking.run import metric_name
from pdeloom.training.events import CallbackEvent, Event


class Callbacks:
    """A `Listener` that calls them, and then `listener`. If one raises, the run saves and stops."""

    def __init__(self, names: Sequence[str], run_id: str, listener: Listener | None) -> None:
        self._functions = [(name, users_object(name)) for name in names]
        self._run_id, self._listener = run_id, listener
        self.failure: RunError | None = None

    def __call__(self, event: Event) -> bool:
        if event.metrics and not self.failure:
            metrics = {metric_name(*key): value for key, value in event.metrics.items()}
            try:
                for name, function in self._functions:
                    with blamed_on(f"The callback {name}"):
                        function(CallbackEvent(event.step, dict(metrics), self._run_id))
            except UsageError as error:
                self.failure = RunError(f"{error}. The run has saved a checkpoint and stopped.")
        return bool(self._listener and self._listener(event)) or self.failure is not None
