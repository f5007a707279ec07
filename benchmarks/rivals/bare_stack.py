"""The least script that takes a step under Ray Train and DeepSpeed. `start_up` runs it."""

import sys
import time
from pathlib import Path

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer


def work(arguments: dict[str, str]) -> None:
    import deepspeed
    import torch

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    model = torch.nn.Linear(64, 64)
    settings = {"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2}}
    optimizer = torch.optim.AdamW(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)
    engine.backward(engine(torch.randn(8, 64)).square().mean())
    engine.step()
    (Path(arguments["folder"]) / "first-step").write_text(str(time.time()))


if __name__ == "__main__":
    folder, workers = sys.argv[1], int(sys.argv[2])
    if not (Path.home() / "ray_bootstrap_config.yaml").exists():
        sys.exit("Ray would probe cloud metadata services. Run python -m benchmarks start_up.")
    ray.init(address="local", include_dashboard=False, object_store_memory=256 << 20)
    TorchTrainer(
        work,
        train_loop_config={"folder": folder},
        scaling_config=ScalingConfig(num_workers=workers),
        run_config=RunConfig(storage_path=folder),
    ).fit()
