"""The host's reads through an address or a plain array, while a stream may be writing there."""

import ctypes
import signal
import subprocess
import sys

import numpy as np
import pytest
from cuda.bindings import runtime

import cute_utils as cu
from cute_utils.host.tripwires import PAGE
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = [
    pytest.mark.usefixtures("card"),
    pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK"),
]
BY_ADDRESSES = runtime.cudaMemcpyKind.cudaMemcpyDefault


def into_a_row(array):
    rows = np.zeros((2, SIZE), np.float32)
    rows[1] = array
    return rows[1]


READS = {
    "np.array": lambda a: np.array(a),
    "np.asarray": lambda a: np.asarray(a) + 0,
    "an assignment": into_a_row,
    "a buffer": lambda a: np.frombuffer(bytes(memoryview(a)), np.float32),
    "an address": lambda a: np.frombuffer(ctypes.string_at(a.ctypes.data, a.nbytes), np.float32),
}


@pytest.mark.parametrize("taken", ["before the copy", "during the copy"])
@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("name", READS)
def test_a_read_needs_a_wait_by_whatever_means_it_is_made(name, waits, taken, tensors):
    with cu.check(raises=False) as report:
        pinned = torch.zeros(SIZE).pin_memory()
        array = pinned.numpy() if taken == "before the copy" else None
        run(*tensors[:2])
        pinned.copy_(tensors[1], non_blocking=True)  # at: sent
        array = pinned.numpy() if array is None else array
        tensors[2].mul_(2)
        if waits:
            torch.cuda.synchronize()
        values = READS[name](array)
    assert values.tolist() == [2] * SIZE
    assert report.verdict == ("clean" if waits else "findings")
    assert waits or named(report, "race") >= lines("sent")


@pytest.mark.parametrize("wait", ["none", "another stream", "its stream"])
@pytest.mark.parametrize("allocate", ["cudaHostAlloc", "cudaMallocManaged"])
def test_a_kernels_result_at_a_raw_address_needs_a_wait(allocate, wait):
    stream, other = torch.cuda.Stream(), torch.cuda.Stream()
    with cu.check(raises=False) as report:
        address = getattr(runtime, allocate)(8 * SIZE, 1)[1]
        x, out = np.ctypeslib.as_array((ctypes.c_float * SIZE * 2).from_address(address))
        x[:] = 1
        run(x, out, stream=stream)
        if wait != "none":
            (stream if wait == "its stream" else other).synchronize()
        last = out[-1]  # at: last
        runtime.cudaFree(address)
    assert last == 2
    assert bool(report.findings) == (wait != "its stream")
    assert wait == "its stream" or named(report, "race") >= lines("last", "store")


def test_the_address_of_a_pinned_tensor_is_watched(tensors):
    pinned = torch.zeros(SIZE).pin_memory()
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        pinned.copy_(tensors[1], non_blocking=True)  # at: copied
        ctypes.string_at(pinned.data_ptr(), 4)  # at: peeked
    assert named(report, "race") == lines("copied", "peeked")


@pytest.mark.parametrize(("size", "verdict"), [(PAGE, "clean"), (64, "could not check")])
def test_the_other_of_two_buffers_may_be_read_if_it_is_in_another_page(size, verdict, tensors):
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        address = runtime.cudaMallocHost(2 * size)[1]
        source = torch.ones(size, dtype=torch.uint8, device="cuda")
        runtime.cudaMemcpyAsync(address + size, source.data_ptr(), size, BY_ADDRESSES, 0)
        ctypes.string_at(address, size)
        runtime.cudaFreeHost(address)
    assert report.verdict == verdict


def test_watched_memory_may_be_dropped_and_is_plain_memory_after_the_check(tensors, tmp_path):
    with cu.check():
        run(*tensors[:2])
        for _ in range(20):
            pinned = torch.zeros(SIZE).pin_memory()
            array = pinned.numpy()
            pinned.copy_(tensors[1], non_blocking=True)
    with open(tmp_path / "saved", "wb", buffering=0) as file:
        assert file.write(array) == 4 * SIZE


def test_a_real_segmentation_fault_still_reaches_its_handler():
    program = """
import ctypes, faulthandler, mmap
from cute_utils.host import tripwires
faulthandler.enable()
memory = mmap.mmap(-1, 1)
start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
wire = tripwires.Wire(start, start + 1, memory, lambda *_: print("tripped", flush=True))
with tripwires.laid_by(lambda: [wire]):
    with tripwires.lifted():
        memory[0] = 7
    print(memory[0], flush=True)
    ctypes.string_at(8, 1)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (-signal.SIGSEGV, b"tripped\n7\n")
    assert b"Segmentation fault" in ended.stderr
