"""Events from the workers to the driver, and the driver's request to stop in return."""

import time
from threading import Event as Flag
from threading import Lock, Thread
from typing import Any

import ray

from pdeloom.training.events import Event

POLL_SECONDS = 0.25


class Relay:
    """Runs as an actor on the driver's node, so it outlives any worker."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._taken = 0
        self._stop = False
        self._failure: Exception | None = None

    def put(self, events: list[Event]) -> tuple[bool, int]:
        """Returns whether to stop, and how many events the driver has yet to record."""
        self._events += events
        return self._stop, len(self._events)

    def take(self, stop: bool) -> list[Event]:
        """The next call acknowledges these events, which are kept until then."""
        del self._events[: self._taken]
        self._stop, self._taken = stop, len(self._events)
        return self._events

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error

    def failure(self) -> Exception | None:
        """An error that another attempt would meet again."""
        return self._failure


def start_relay() -> Any:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=here)(Relay).remote()


class RemoteReporter:
    """Rank 0's side. A thread sends the events, so the training loop never waits for Ray."""

    def __init__(self, relay: Any) -> None:
        self._relay, self._lock = relay, Lock()
        self._events: list[Event] = []
        self._stop, self._closed = False, Flag()

    def start(self) -> None:
        Thread(target=self._keep_sending, name="relay", daemon=True).start()

    def report(self, event: Event) -> None:
        self._events.append(event)

    def wants_stop(self) -> bool:
        return self._stop

    def flush(self) -> None:
        with self._lock:
            unrecorded = self._send()
            while unrecorded:
                time.sleep(POLL_SECONDS / 2)
                _, unrecorded = ray.get(self._relay.put.remote([]))

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._send()

    def _keep_sending(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            with self._lock:
                self._send()

    def _send(self) -> int:
        events = [self._events.pop(0) for _ in range(len(self._events))]
        self._stop, unrecorded = ray.get(self._relay.put.remote(events))
        return int(unrecorded)
