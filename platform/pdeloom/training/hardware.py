"""What this machine is good at."""

import ctypes
import platform

import torch

from pdeloom.base.errors import UsageError
from pdeloom.training.config import TrainConfig


def local_device(wanted: str = "auto") -> torch.device:
    if wanted != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if wanted == "cuda":
        raise UsageError("device is cuda, but torch sees no GPU here. Set device=auto.")
    return torch.device("cpu")


def driver_device(config: TrainConfig) -> torch.device:
    """Where a run's model is scored. Its workers may have GPUs where its driver has none."""
    return local_device("cpu" if config.device == "cpu" else "auto")


def describe_hardware(device: torch.device, workers: int) -> str:
    if device.type == "cuda":
        return f"{workers} x {torch.cuda.get_device_name(device)}"
    return f"{workers * torch.get_num_threads()} CPU thread(s)"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 runs up to 50 times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(
        torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def uses_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bf16"
    return has_fast_bfloat16(device) and config.model.gains_from_bfloat16()


def keep_freed_memory() -> None:
    """Stop glibc from returning a step's activations to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(mmap_max, 0)
