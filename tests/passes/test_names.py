"""Shared buffers and barriers go by their author's names, however they were allocated."""

import re

import cutlass
import cutlass.cute as cute
import numpy as np
from cuda.bindings.driver import CUstream
from cutlass import Float32, Int64

import cute_utils as cu
from cute_utils.gpus.annotations import read_text
from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from cute_utils.passes.names import naming
from cute_utils.testing.ptx import compile_to_ptx
from examples.hopper_gemm import gemm


def names(launcher, *arguments):
    """{name: (bytes, bytes of an item)} for the notes in a launcher's PTX."""
    with naming():
        ptx = compile_to_ptx(launcher, *arguments)
    notes = re.findall(r"cute_utils\.name (\w+) \S+, (\d+), (\d+);", ptx)
    return {read_text(text): (int(size), int(item)) for text, size, item in notes}


def names_in(body):
    @cute.kernel
    def kernel():
        body()

    @cute.jit
    def launch():
        kernel().launch(grid=(1, 1, 1), block=(32, 1, 1))

    return names(launch)


def test_the_example_gemm_has_its_stages_and_its_ring():
    arrays = [np.zeros(shape, np.float16) for shape in ((200, 136), (300, 136), (200, 300))]
    tensors = [cute.runtime.from_dlpack(each, assumed_align=16) for each in arrays]
    found = names(gemm, *tensors, CUstream(0))
    assert found["shared_a"] == (4 * 128 * 64 * 2, 128 * 64 * 2)
    assert found["shared_b"] == (4 * 256 * 64 * 2, 256 * 64 * 2)
    assert found["ring.full"] == found["ring.empty"] == (32, 8)


def test_each_way_to_allocate_gives_the_variable_s_name():
    def body():
        allocator = SmemAllocator()
        tile = allocator.allocate_tensor(Float32, cute.make_layout((8, 4, 3)))
        landed = allocator.allocate_array(Int64, 2)
        raw = cute.arch.alloc_smem(Float32, 10)
        pair = [cu.shared_memory(Float32, 5), cu.shared_memory(Float32, 6)]
        cute.arch.mbarrier_init(landed + 1, 1)
        cu.shared_memory(Float32, 7)[0] = tile[0] + raw.load() + pair[0][0]

    line = body.__code__.co_firstlineno + 7
    assert names_in(body) == {
        "tile": (384, 128),
        "landed": (16, 8),
        "raw": (40, 0),
        "pair[0]": (20, 0),
        "pair[1]": (24, 0),
        f"the buffer made at test_names.py:{line}": (28, 0),
    }


def test_a_struct_gives_its_fields_names_and_nested_ones_their_paths():
    @cute.struct
    class Flags:
        ready: cute.struct.MemRange[Int64, 2]
        done: cute.struct.MemRange[Int64, 3]

    @cute.struct
    class Storage:
        flags: Flags
        nothing: cute.struct.MemRange[Float32, 0]
        sK: cute.struct.Align[cute.struct.MemRange[Float32, 256], 128]

    def body():
        storage = SmemAllocator().allocate(Storage)
        keys = storage.sK.get_tensor(cute.make_layout((8, 16, 2)))
        keys[0] = 1.0
        cute.arch.mbarrier_init(storage.flags.done.data_ptr(), 1)

    assert names_in(body) == {
        "flags": (40, 0),
        "flags.ready": (16, 0),
        "flags.done": (24, 8),
        "sK": (1024, 512),
    }


def test_tensors_carved_by_hand_are_named_but_not_their_views():
    def body():
        pool = cute.arch.alloc_smem(Float32, 96)
        left = cute.make_tensor(pool, cute.make_layout(32))
        right = cute.make_tensor(pool + 32, cute.make_layout(64))
        corner = cute.make_tensor(right.iterator + 4, cute.make_layout(4))
        dynamic = cute.make_tensor(cute.arch.get_dyn_smem(cutlass.Int8) + 16, cute.make_layout(8))
        left[0] = corner[0] + dynamic[0]

    expected = {"pool": (384, 0), "left": (128, 0), "right": (256, 0), "dynamic": (8, 0)}
    assert names_in(body) == expected


def test_a_buffer_that_a_loop_or_a_branch_carries_keeps_its_name():
    @cute.jit
    def body():
        t = cute.arch.thread_idx()[0]
        in_branch = cu.shared_memory(Float32, 1)
        in_loop = cu.shared_memory(Float32, 2)
        first, second = cu.shared_memory(Float32, 3), cu.shared_memory(Float32, 4)
        if t == 0:
            in_branch[0] = 1.0
        for i in range(t):
            in_loop[i] = 1.0
        while t > 0:
            first[t] = 1.0
            second[t] = 1.0
            t -= 1

    assert set(names_in(body)) == {"in_branch", "in_loop", "first", "second"}
