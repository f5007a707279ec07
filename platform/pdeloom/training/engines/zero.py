"""DeepSpeed ZeRO, stages 0 to 3, in a process group that is already set up."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from pdeloom.data.stream import Batch
from pdeloom.training.engines.plain import Engine
from pdeloom.training.layout import Fragment, Layout, ShardedLayout

# DeepSpeed chooses its device on import.
os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")

import deepspeed

# It would compile this operator on first use, and users need not have a compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.utils.logger.setLevel(logging.ERROR)


class ZeroEngine(Engine):
    def weights(self) -> dict[str, Tensor]:
        sharded = self.config.zero_stage == 3
        with deepspeed.zero.GatheredParameters(list(self.model.parameters()), enabled=sharded):
            return super().weights()

    def close(self) -> None:
        self._engine.destroy()
        super().close()

    def _place(self) -> tuple[int, int]:
        return distributed.get_rank(), distributed.get_world_size()

    def _distribute(self) -> dict[str, Layout]:
        shapes = {
            rule: [parameter.shape for parameter in named.values()]
            for rule, named in self.optimizer.members.items()
        }
        self._engine, zero, _, _ = deepspeed.initialize(
            model=self.objective, optimizer=self.optimizer, config=self._settings()
        )
        if self.config.zero_stage == 0:
            # At this stage, DeepSpeed's own clipping fails on a scalar parameter.
            self.optimizer.register_step_pre_hook(lambda *_: self._clip())
            return super()._distribute()
        if self.config.zero_stage == 3:
            shards, locate = zero.fp32_partitioned_groups_flat, _stage_3_fragment
        else:
            shards, locate = zero.single_partition_of_fp32_groups, _stage_1_or_2_fragment
        layouts: dict[str, Layout] = {}
        for (rule, named), shard in zip(self.optimizer.members.items(), shards, strict=True):
            found = enumerate(locate(zero, parameter) for parameter in named.values())
            fragments = {index: fragment for index, fragment in found if fragment}
            layouts[rule] = ShardedLayout(shard, shapes[rule], fragments)
        return layouts

    def _update(self, batches: Sequence[Batch]) -> Tensor:
        losses = []
        for batch in batches:
            loss = self._engine(batch)
            losses.append(loss.detach().clone())
            self._engine.backward(loss)
            self._engine.step()
        # Given a non-finite gradient, stages 1 to 3 skip the update and say nothing.
        return torch.stack(losses) + (torch.nan if self._engine.skipped_steps else 0)

    def _settings(self) -> dict[str, Any]:
        config = self.config
        values = sum(parameter.numel() for parameter in self.model.parameters())
        # The default buckets reserve gigabytes, whatever the size of the model.
        bucket = min(2 * values, 50_000_000)
        return {
            "train_micro_batch_size_per_gpu": self._clips,
            "gradient_accumulation_steps": config.micro_batches,
            "gradient_clipping": config.optimizer.clip if config.zero_stage else 0,
            "zero_allow_untested_optimizer": True,
            "steps_per_print": 1 << 62,
            "zero_optimization": {
                "stage": config.zero_stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
                "stage3_prefetch_bucket_size": bucket,
                "stage3_param_persistence_threshold": config.zero_persistence_threshold,
                # One shard per optimiser rule, which is what `_distribute` expects.
                "sub_group_size": 1 << 62,
            },
        }


def _stage_1_or_2_fragment(zero: Any, parameter: Any) -> Fragment | None:
    if (mapping := parameter._hp_mapping) is None:
        return None
    whole, shard = mapping.lp_fragment_address, mapping.hp_fragment_address
    return Fragment(whole.start, shard.start, whole.numel)


def _stage_3_fragment(zero: Any, parameter: Any) -> Fragment | None:
    _, place, padded = zero.grad_position[zero.get_param_id(parameter)]
    start = distributed.get_rank() * padded
    size = min(padded, parameter.ds_numel - start)
    return Fragment(start, place, size) if size > 0 else None
