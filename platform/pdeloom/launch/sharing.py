"""Checks that data, storage and MLflow's records are reachable from every node of a cluster."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.manifest import FILE_NAME
from pdeloom.launch.capacity import Node, is_autoscaling
from pdeloom.tracking.server import registry_uri, tracking_uri


def check_tracking(nodes: Sequence[Node]) -> None:
    stores = {"MLFLOW_TRACKING_URI": tracking_uri(), "MLFLOW_REGISTRY_URI": registry_uri()}
    for variable, uri in stores.items():
        if uri.startswith("sqlite:") and (len(nodes) > 1 or is_autoscaling(nodes)):
            raise UsageError(
                "This cluster has several nodes, and MLflow's records would be in a sqlite file "
                f"that is lost with one of them. Set {variable} to an MLflow server."
            )


def check_shared(places: Sequence[Location], nodes: Sequence[Node]) -> None:
    """Refuse node-local data or storage. A file system that is mounted on every node passes."""
    for place in places if len(nodes) > 1 else ():
        if place.is_local and not _seen_by_all(Path(place.uri), nodes):
            raise UsageError(
                f"{place} is on one node's disk, and this cluster has {len(nodes)} nodes. Put "
                "datasets in a bucket (--data s3://...) and set PDELOOM_STORAGE=s3://..., "
                "or use a file system that every node mounts."
            )


def _seen_by_all(folder: Path, nodes: Sequence[Node]) -> bool:
    import ray

    from pdeloom.launch.nodes import start_on

    # A dataset may be read-only, so look for its manifest instead of writing a marker file.
    marker, made = folder / FILE_NAME, not (folder / FILE_NAME).exists()
    if made:
        folder.mkdir(parents=True, exist_ok=True)
        (marker := folder / f".probe-{uuid.uuid4().hex}").touch()
    try:
        return all(ray.get([start_on(node, lambda: marker.exists()) for node in nodes]))
    finally:
        if made:
            marker.unlink()
