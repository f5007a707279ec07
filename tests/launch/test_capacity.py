import pytest

from pdeloom.base.errors import UsageError
from pdeloom.launch.capacity import Allocation, allocate
from pdeloom.training.config import TrainConfig

CONFIG = TrainConfig(data="any", steps=1, batch_size=12)


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        ({}, [{"CPU": 2}], Allocation(2, 1, False)),
        ({"workers": 1}, [{"CPU": 2}], Allocation(1, 2, False)),
        ({}, [{"CPU": 16}], Allocation(4, 4, False)),
        ({}, [{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 32, "GPU": 4}], Allocation(6, 8, True)),
        ({"device": "cpu"}, [{"CPU": 3, "GPU": 1}], Allocation(3, 1, False)),
        ({"workers": 4, "device": "cuda", "wait_for_workers": 9}, [{}], Allocation(4, 1, True)),
    ],
)
def test_workers_fill_the_cluster_and_divide_the_batch(settings, nodes, expected):
    assert allocate(CONFIG.replace(**settings), nodes) == expected


def test_more_workers_than_the_cluster_holds_are_refused():
    with pytest.raises(UsageError, match=r"cluster holds 5\. Use --workers 4"):
        allocate(CONFIG.replace(workers=6), [{"CPU": 2}, {"CPU": 3}])
