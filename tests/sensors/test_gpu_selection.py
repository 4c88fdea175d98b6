from types import SimpleNamespace

import pytest

from jtrace.errors import JtraceError
from jtrace.model.gpus import Gpu
from jtrace.sensors.gpu.device import Placement
from jtrace.sensors.gpu.selection import named, visible


def machine(*models):
    """NVML's order is the reverse of the bus's. The last GPU is AMD's."""
    devices = [
        SimpleNamespace(
            gpu=Gpu(f"GPU-a{number}f", number, "Board", "nvml", "counter"),
            placement=Placement(f"0{9 - number}", model),
        )
        for number, model in enumerate(models)
    ]
    amd = Gpu("amdgpu-1", len(models), "Card", "hwmon", "power")
    return [*devices, SimpleNamespace(gpu=amd, placement=Placement())]


@pytest.mark.parametrize(
    ("models", "variable", "order", "numbers", "has_note"),
    [
        ((1, 1, 1), "0", None, [2, 3], False),
        ((1, 1, 1), "2, 1,-1,0", None, [0, 1, 3], False),
        ((1, 1, 1), "", None, [3], True),
        ((1, 1, 1), "7,0", None, [3], True),
        ((1, 1, 1), "GPU-a", None, [3], True),
        ((1, 2, 1), "0", None, [0, 1, 2, 3], True),
        ((1, 2, 1), "0", "PCI_BUS_ID", [2, 3], False),
        ((1, 2, 1), "GPU-a1", None, [1, 3], False),
        ((1, 2, 1), "MIG-GPU-a0f/1/0", None, [0, 3], False),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(models, variable, order, numbers, has_note):
    environment = {"CUDA_VISIBLE_DEVICES": variable, "CUDA_DEVICE_ORDER": order}
    chosen, notes = visible(machine(*models), environment)
    assert ([device.gpu.number for device in chosen], bool(notes)) == (numbers, has_note)


def test_another_containers_indexes_are_not_ours():
    chosen, notes = visible(machine(1, 1), {"CUDA_VISIBLE_DEVICES": "0"}, shares_our_devices=False)
    assert (len(chosen), len(notes)) == (3, 1)


def test_a_name_must_mean_one_gpu():
    assert [d.gpu.number for d in named(machine(1, 1), ["amdgpu", "gpu-A1", "1"])] == [1, 2]
    with pytest.raises(JtraceError, match="several"):
        named(machine(1, 1), ["GPU-a"])
