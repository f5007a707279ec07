"""A torch process group that reaches no further than its workers do.

Left to itself, torch's rendezvous store listens on every interface and asks the name server about
127.0.0.1, even on a laptop.
"""

import os
import socket
import uuid
from datetime import timedelta
from typing import Any

import psutil
import ray
from ray.train.torch.config import TorchConfig, _set_torch_distributed_env_vars, _TorchBackend
from torch import distributed

# A worker may wait this long for another that is reading through an outage of the store.
_TIMEOUT = timedelta(minutes=30)

_servers: list[distributed.TCPStore] = []


class NodeAddressConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        nodes = set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))
        meeting = worker_group.execute_single(0, _new_file if len(nodes) == 1 else _serve)
        worker_group.execute(_join, backend=backend, meeting=meeting)


def _new_file() -> str:
    session = ray._private.worker.global_worker.node.get_session_dir_path()
    return f"{session}/rendezvous-{uuid.uuid4().hex}"


def _serve() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    _servers.append(
        distributed.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    )
    return host, port


def _join(backend: str, meeting: str | tuple[str, int]) -> None:
    _set_torch_distributed_env_vars()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if own == "127.0.0.1":
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    store: distributed.Store
    if isinstance(meeting, str):
        store = distributed.FileStore(meeting, size)
    else:
        store = distributed.TCPStore(*meeting, timeout=_TIMEOUT)
    distributed.init_process_group(backend, None, _TIMEOUT, size, rank, store)
