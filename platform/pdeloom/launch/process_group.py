"""A torch process group that listens on each node's Ray address alone.

Left to itself, torch's rendezvous store listens on every interface, even on a laptop.
"""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import ray
from ray.train.torch.config import TorchConfig, _set_torch_distributed_env_vars, _TorchBackend
from torch import distributed

# A worker may wait this long for another that is reading through an outage of the store.
_TIMEOUT = timedelta(minutes=30)

_stores: list[distributed.TCPStore] = []


class NodeAddressConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        host, port = worker_group.execute_single(0, _open_store)
        worker_group.execute(_join, backend=backend, host=host, port=port)


def _open_store() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    _stores.append(
        distributed.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    )
    return host, port


def _join(backend: str, host: str, port: int) -> None:
    _set_torch_distributed_env_vars()
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if own == "127.0.0.1":
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    distributed.init_process_group(
        backend,
        store=distributed.TCPStore(host, port, timeout=_TIMEOUT),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=_TIMEOUT,
    )
