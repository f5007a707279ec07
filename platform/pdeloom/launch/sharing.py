"""On several nodes, a path is of use only if every node finds the same folder there."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.manifest import FILE_NAME
from pdeloom.tracking.server import tracking_uri


def check_shared(places: Sequence[Location]) -> None:
    """Refuse node-local data, storage or tracking. A file system mounted on every node passes."""
    import ray

    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    if len(nodes) == 1:
        return
    if tracking_uri().startswith("sqlite:"):
        raise UsageError(
            f"This cluster has {len(nodes)} nodes, and MLflow's records would be in a sqlite file "
            "that is lost with one of them. Set MLFLOW_TRACKING_URI to an MLflow server."
        )
    for place in places:
        if place.is_local and not _seen_by_all(Path(place.uri), nodes):
            raise UsageError(
                f"{place} is on one node's disk, and this cluster has {len(nodes)} nodes. Put "
                "datasets in a bucket (--data s3://...) and set PDELOOM_STORAGE=s3://..., "
                "or use a file system that every node mounts."
            )


def _seen_by_all(folder: Path, nodes: Sequence[str]) -> bool:
    import ray

    # A dataset may be read-only, and its manifest serves as well as a marker would.
    marker, made = folder / FILE_NAME, not (folder / FILE_NAME).exists()
    if made:
        folder.mkdir(parents=True, exist_ok=True)
        (marker := folder / f".probe-{uuid.uuid4().hex}").touch()
    probe = ray.remote(num_cpus=0)(lambda: marker.exists())
    try:
        asked = [probe.options(label_selector={"ray.io/node-id": node}).remote() for node in nodes]
        return all(ray.get(asked))
    finally:
        if made:
            marker.unlink()
