"""A graph keeps alive only what was allocated in its capture. A card would not notice the rest."""

import numpy as np
import pytest
from cuda.bindings import driver, runtime

import cute_utils as cu
from cute_utils.launches import hardware
from tests.checker.program.kernels import lines, named
from tests.launches import kernels
from tests.launches.kernels import SIZE
from tests.launches.test_cuda_calls import checked, pointer

torch = pytest.importorskip("torch", exc_type=ImportError)

pytestmark = [
    pytest.mark.skipif(hardware.has_gpu(), reason="PyTorch has a card"),
    pytest.mark.usefixtures("card"),
]
FREED = r"captured at .*test_graph_memory.py:\d+ uses .* which has been freed"


def by_operator(source, target):
    torch.mul(source, 2, out=target)


each_way = pytest.mark.parametrize("double", [by_operator, *kernels.LAUNCHERS])


def ones():
    return torch.ones(SIZE, device="cuda")


@each_way
@pytest.mark.parametrize("lost", ["source", "target"])
def test_a_replay_that_uses_a_freed_tensor_is_a_fault(double, lost):
    tensors = {"source": ones(), "target": ones()}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(**tensors)
    graph.replay()
    assert tensors["target"].tolist() == [2] * SIZE
    tensors[lost] = ones()  # where `copy_` was meant
    with pytest.raises(cu.DeviceFault, match=r"A graph is replayed, .* which has been freed"):
        graph.replay()


def test_a_check_has_the_finding_even_if_the_program_catches_the_fault():
    source = ones()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source = source + 1  # at: captured
    with cu.check(raises=False) as report:
        kernels.directly(ones(), ones())
        with pytest.raises(cu.DeviceFault, match=FREED):
            graph.replay()  # at: replayed
    assert named(report, "bounds") == lines("captured", "replayed")


@each_way
def test_a_storage_that_has_moved_counts_as_freed(double):
    source, target = ones(), ones()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(source, target)
    source.resize_(1000 * SIZE)
    with pytest.raises(cu.DeviceFault, match="which has been freed"):
        graph.replay()


@each_way
def test_temporaries_views_and_unrelated_tensors_may_be_dropped(double):
    table, target, unrelated = torch.ones(2, SIZE, device="cuda"), ones(), ones()
    unrelated.data_ptr()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        temporary = torch.empty(SIZE, device="cuda")
        double(table[1], temporary)
        double(temporary, target)
        del temporary
    del unrelated
    table[1] = 3
    graph.replay()
    assert target.tolist() == [12] * SIZE


def test_a_captured_operand_keeps_its_conjugation():
    numbers = torch.tensor([1 + 2j], device="cuda")
    target = torch.empty_like(numbers)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(numbers.conj())
    graph.replay()
    assert target.tolist() == [1 - 2j]


RAW_USES = {
    "a fill": lambda memory, stream: checked(driver.cuMemsetD8Async(memory, 0, SIZE, stream)),
    "a copy to it": lambda memory, stream: checked(
        driver.cuMemcpyHtoDAsync(memory, np.ones(SIZE, np.uint8), SIZE, stream)
    ),
    "a copy from it": lambda memory, stream: checked(
        driver.cuMemcpyDtoHAsync(np.ones(SIZE, np.uint8), memory, SIZE, stream)
    ),
    "a kernel": lambda memory, stream: kernels.double_pointers(*[pointer(memory)] * 2, stream),
}


@pytest.mark.parametrize("use", RAW_USES)
def test_a_replay_after_cuda_free_is_a_fault(use):
    memory = checked(runtime.cudaMalloc(4 * SIZE))
    stream = checked(driver.cuStreamCreate(1))
    checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode(0)))
    RAW_USES[use](memory, stream)
    graph = checked(driver.cuGraphInstantiate(checked(driver.cuStreamEndCapture(stream)), 0))
    checked(driver.cuGraphLaunch(graph, stream))
    checked(runtime.cudaFree(memory))
    with pytest.raises(cu.DeviceFault, match=FREED):
        driver.cuGraphLaunch(graph, stream)
