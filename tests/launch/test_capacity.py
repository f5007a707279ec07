from operator import attrgetter
from unittest.mock import patch

import pytest
import torch

from pdeloom.base.cuda import tf32
from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.launch import nodes as cluster
from pdeloom.launch.capacity import Allocation, Node, WorkerRequest, allocate
from pdeloom.sweep.ray_tune import places
from pdeloom.training import hardware
from pdeloom.training.config_files import read_config
from pdeloom.training.plan import UserOverrides
from pdeloom.training.resolving import resolve_config
from pdeloom.training.sources import DataEntry

HEAD, G6, FALSE = Node(0, is_head=True), Node(7, 1), Node(8, 1, "the driver is too old")


def resolved(preset, *overrides):
    config = read_config(preset, UserOverrides(overrides=overrides))
    outlines = DataEntry.of(config.data[0], Location("/nowhere")).outlines
    return resolve_config(config, outlines), [outline.description for outline in outlines]


def wish(*overrides, preset="lnop-quick"):
    return WorkerRequest.of(*resolved(preset, *overrides))


@pytest.mark.parametrize(
    ("overrides", "nodes", "expected"),
    [
        ([], [Node(2)], Allocation(2, 1, False)),
        (["workers=1"], [Node(2)], Allocation(1, 2, False)),
        ([], [Node(16)], Allocation(4, 4, False)),
        ([], [Node(8, 1)], Allocation(1, 8, True)),
        ([], [FALSE], Allocation(4, 2, False)),
        ([], [Node(64, 8)], Allocation(1, 8, True)),
        (["workers=8"], [Node(32, 8)], Allocation(8, 4, True)),
        (["device=cpu", "batch_size=12"], [Node(3, 1)], Allocation(3, 1, False)),
    ],
)
def test_the_demo_takes_what_works_and_what_it_can_keep_busy(overrides, nodes, expected):
    assert allocate(wish(*overrides), nodes) == expected


def test_a_large_model_takes_every_gpu():
    assert allocate(wish("batch_size=16", preset="lnop-s-paper"), [Node(64, 8)]).workers == 8


@pytest.mark.parametrize(("device", "nodes"), [("cuda", [FALSE]), ("auto", [G6, FALSE])])
def test_a_gpu_that_does_not_work_is_refused_with_its_cause(device, nodes):
    with pytest.raises(UsageError, match="the driver is too old"):
        allocate(wish(f"device={device}"), nodes)


def awaited(asked, nodes, kind=None):
    """On a cluster that adds one node of a kind at a time, while a demand that fits it is unmet."""
    demands = {}

    def survey():
        fitting = [d for d in demands.values() if kind and d.room([kind])]
        nodes.extend([kind] * any(d.room(nodes) < d.workers for d in fitting))
        return list(nodes)

    def demand(bundles):
        demands[key := object()] = Allocation(len(bundles), bundles[0]["CPU"], "GPU" in bundles[0])
        return key

    with (
        patch.object(cluster, "list_nodes", survey),
        patch("time.sleep"),
        patch("ray.util.placement_group", demand),
        patch("ray.util.remove_placement_group", demands.pop),
    ):
        given = cluster.await_workers(asked, lambda message: None)
    assert not demands
    return given, len(nodes) - 1


@pytest.mark.parametrize(
    ("overrides", "kind", "expected"),
    [
        ([], G6, (Allocation(1, 7, True), 1)),
        (["workers=4"], G6, (Allocation(4, 7, True), 4)),
        (["workers=4", "device=cuda"], G6, (Allocation(4, 7, True), 4)),
        (["workers=4"], Node(2), (Allocation(4, 1, False), 2)),
        ([], FALSE, (Allocation(4, 2, False), 1)),
    ],
)
def test_a_head_that_scales_from_zero_grows_for_the_run(overrides, kind, expected):
    assert awaited(wish(*overrides), [HEAD], kind) == expected


@pytest.mark.parametrize(
    ("overrides", "nodes", "message"),
    [
        (["workers=8"], [Node(2), Node(3)], r"cluster holds 5\. Use --workers 4"),
        (["device=cuda"], [Node(2)], r"cluster holds 0\. Use device=cpu"),
        (["wait_for_workers=0"], [HEAD], "set wait_for_workers"),
    ],
)
def test_a_cluster_that_is_not_expected_to_grow_refuses_at_once(overrides, nodes, message):
    with pytest.raises(UsageError, match=message):
        awaited(wish(*overrides), nodes)


def test_a_sweep_runs_as_many_trials_as_fit_or_as_a_growing_cluster_may_hold():
    trial = wish("workers=1", "cpus_per_worker=1")
    assert places(trial, [Node(64, 8)], "auto") == 8
    assert places(trial, [Node(2)], 6) == 2
    assert places(trial, [HEAD, G6], "auto") == 4
    assert places(trial, [HEAD, G6], 6) == 6


@pytest.mark.parametrize(
    ("preset", "overrides", "expected"),
    [
        ("lnop-quick", ["model.width=128"], (False, True)),
        ("lnop-quick", ["precision=fp32"], (False, False)),
        ("lnop-s-paper", ["batch_size=16"], (True, True)),
    ],
)
def test_a_gpu_takes_bfloat16_only_where_arithmetic_bounds_it(preset, overrides, expected):
    (config, sources), gpu = resolved(preset, *overrides), torch.device("cuda")
    with patch("torch.cuda.is_bf16_supported", return_value=True):
        found = hardware.uses_bfloat16(config, gpu, sources), hardware.uses_tf32(config, gpu)
    assert found == expected


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_is_set_for_both_libraries_and_put_back(allowed):
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    before = switches()
    with tf32(torch.device("cuda"), allowed):
        assert switches() == (allowed, allowed)
    assert switches() == before


@pytest.mark.parametrize("name", ["cuda.matmul", "cudnn.conv"])
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_tf32_keeps_a_precision_that_the_user_has_set(name, precision):
    setting, gpu = attrgetter(name)(torch.backends), torch.device("cuda")
    with tf32(gpu, precision != "tf32"):
        setting.fp32_precision = precision
        with tf32(gpu, allowed=False):
            assert not torch.backends.cuda.matmul.allow_tf32
            assert not torch.backends.cudnn.allow_tf32
        assert setting.fp32_precision == precision
