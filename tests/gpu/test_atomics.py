"""Every atomic gives what NumPy defines and what cupyx.jit gives, in global and shared memory."""

import itertools
from functools import cache

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cutlass import Float32, Int32, Int64, Uint32

import cute_utils as cu
from examples.device_arrays import DeviceArray
from tests.device.scalars import ATOMICS, FLOATS, SHUFFLED, bits, canonical, edges, types
from tests.harness import run_kernel

N = 1024
RULES = {
    "add": lambda old, _, value: old + value,
    "sub": lambda old, _, value: old - value,
    "exch": lambda old, _, value: value,
    "min": lambda old, _, value: np.minimum(old, value),
    "max": lambda old, _, value: np.maximum(old, value),
    "inc": lambda old, _, value: np.where(old >= value, 0, old + 1),
    "dec": lambda old, _, value: np.where((old == 0) | (old > value), value, old - 1),
    "cas": lambda old, compare, value: np.where(old == compare, value, old),
    "and": lambda old, _, value: old & value,
    "or": lambda old, _, value: old | value,
    "xor": lambda old, _, value: old ^ value,
}
IN_CUPY = {
    "add": ["Int32", "Uint32", "Uint64", "Float16", "Float32", "Float64"],
    "sub": ["Int32", "Uint32"],
    "exch": ["Int32", "Uint32", "Uint64", "Float32"],
    "inc": ["Uint32"],
    "dec": ["Uint32"],
    "cas": ["Uint16", "Int32", "Uint32", "Uint64"],
    **{op: ["Int32", "Uint32", "Uint64"] for op in ("min", "max", "and", "or", "xor")},
}


def cases(table):
    return pytest.mark.parametrize(("op", "name"), [(op, n) for op in table for n in table[op]])


@cute.kernel
def apply(op: cutlass.Constexpr, dtype: cutlass.Constexpr, arrays, slots, shared):
    cells, compares, values, olds = [cute.recast_tensor(array, dtype) for array in arrays]
    atomic = getattr(cu, f"atomic_{op}")
    i = cu.grid(1)
    operands = (compares[i], values[i])[op != "cas" :]
    copy = cu.shared_memory(dtype, N)
    if shared == 1:
        copy[i] = cells[i]
        cu.syncthreads()
        olds[i] = atomic(copy, slots[i], *operands)
        cu.syncthreads()
        cells[i] = copy[i]
    else:
        olds[i] = atomic(cells, slots[i], *operands)


@cute.jit
def launch(
    op: cutlass.Constexpr, dtype: cutlass.Constexpr, arrays, slots, shared: cutlass.Constexpr
):
    blocks = (16, 1)[shared]
    apply(op, dtype, arrays, slots, Int32(shared)).launch(
        grid=(blocks, 1, 1), block=(N // blocks, 1, 1)
    )


def ours(op, name, shared, cells, slots, compares, values):
    """The cells at the end, and what each thread was given back."""
    arrays = [DeviceArray(bits(x)) for x in (cells, compares, values, np.zeros_like(values))]
    where = DeviceArray(slots)
    tensors = [array.tensor for array in arrays]
    launch(op, types(name)[0], tensors, where.tensor, shared)
    return arrays[0].numpy().view(cells.dtype), arrays[3].numpy().view(cells.dtype)


@cache
def cupy_kernel(op, name):
    jit = pytest.importorskip("cupyx.jit")
    atomic, is_cas, dtype = getattr(jit, f"atomic_{op}"), op == "cas", types(name)[1].type

    @jit.rawkernel()
    def kernel(cells, slots, compares, values, olds, shared):
        i = jit.grid(1)
        copy = jit.shared_memory(dtype, N)
        if shared == 1:
            copy[i] = cells[i]
            jit.syncthreads()
            if is_cas:
                olds[i] = atomic(copy, slots[i], compares[i], values[i])
            else:
                olds[i] = atomic(copy, slots[i], values[i])
            jit.syncthreads()
            cells[i] = copy[i]
        elif is_cas:
            olds[i] = atomic(cells, slots[i], compares[i], values[i])
        else:
            olds[i] = atomic(cells, slots[i], values[i])

    return kernel


def cupys(op, name, shared, *inputs):
    cupy = pytest.importorskip("cupy")
    arrays = [cupy.asarray(x) for x in (*inputs, np.zeros_like(inputs[0]))]
    blocks = 1 if shared else 16
    cupy_kernel(op, name)((blocks,), (N // blocks,), (*arrays, np.int32(shared)))
    return arrays[0].get(), arrays[-1].get()


def at_the_limits(op, name):
    """One thread for each cell, and every combination of the type's edge values."""
    grids = np.meshgrid(*[edges(name)] * (3 if op == "cas" else 2))
    cells, compares, values = (np.resize(grids[i], N) for i in (0, -1, 1))
    return cells, np.arange(N, dtype=np.int32), compares, values


def contended(op, name):
    """Every thread on one of three cells, with values for which only exch and cas see an order."""
    random, dtype = np.random.default_rng(0), types(name)[1]
    cells, compares, values = np.frombuffer(random.bytes(3 * N * dtype.itemsize), dtype).reshape(
        3, N
    )
    if name in FLOATS or op == "cas":
        cells, compares, values = random.integers(-2, 3, (3, N)).astype(dtype)
    if op in ("inc", "dec"):
        values = np.full(N, 99, dtype)
    return cells, random.integers(0, 3, N).astype(np.int32), compares, values


def updated(op, old, compares, values):
    with np.errstate(all="ignore"):
        return RULES[op](old, compares, values).astype(old.dtype)


@cases(ATOMICS)
def test_follows_its_rule_at_the_limits_and_under_contention(op, name):
    for shared in (0, 1):
        cells, _, compares, values = inputs = at_the_limits(op, name)
        final, olds = ours(op, name, shared, *inputs)
        np.testing.assert_array_equal(bits(olds), bits(cells))
        expected = updated(op, cells, compares, values)
        np.testing.assert_array_equal(canonical(final), canonical(expected))

        cells, slots, compares, values = inputs = contended(op, name)
        final, olds = ours(op, name, shared, *inputs)
        news = updated(op, olds, compares, values)
        # Each value that a cell held was seen by one thread, or is still there.
        for cell in range(3):
            held = [bits(cells)[cell], *bits(news)[slots == cell]]
            assert sorted(held) == sorted([bits(final)[cell], *bits(olds)[slots == cell]])
        np.testing.assert_array_equal(bits(final)[3:], bits(cells)[3:])


@cases(IN_CUPY)
@pytest.mark.card
def test_equals_cupy(op, name):
    for shared in (0, 1):
        inputs = at_the_limits(op, name)
        if name in FLOATS:  # subnormals, which the hardware flushes in some memories and types
            bits(inputs[0])[-8:], bits(inputs[3])[-8:] = 3, 5
        results = ours(op, name, shared, *inputs), cupys(op, name, shared, *inputs)
        np.testing.assert_array_equal(*(canonical(np.stack(each)) for each in results))

        cells, slots, compares, values = contended(op, name)
        if op in ("exch", "cas"):  # with one value for each cell, the order cannot show
            values = values[slots]
        inputs = cells, slots, compares, values
        finals = ours(op, name, shared, *inputs)[0], cupys(op, name, shared, *inputs)[0]
        np.testing.assert_array_equal(*map(bits, finals))


def test_the_memorys_type_decides_and_not_the_values():
    @cute.jit
    def kernel(floats, unsigned, wide):
        minus_one = cu.laneid() - 1
        cu.atomic_add(floats, 0, 1)
        cu.atomic_add(floats, 1, minus_one)
        cu.atomic_add(floats, 2, Uint32(minus_one))
        cu.atomic_max(unsigned, 0, 1)
        cu.atomic_min(unsigned, 1, 1)
        cu.atomic_add(wide, 0, minus_one)
        cu.atomic_add(wide, 1, Uint32(minus_one))
        cu.atomic_sub(wide, 2, Uint32(minus_one))
        cu.atomic_sub(wide, 3, -(2**63))
        cu.atomic_add(cute.recast_tensor(wide, cutlass.Uint64), 4, minus_one)

    arrays = np.ones(3, np.float32), np.full(2, 2**31, np.uint32), np.zeros(5, np.int64)
    floats, unsigned, wide = run_kernel(kernel, *arrays)
    assert floats.tolist() == [2, 0, 2**32]
    assert unsigned.tolist() == [2**31, 1]
    assert wide.tolist() == [-1, 2**32 - 1, 1 - 2**32, -(2**63), -1]


@pytest.mark.parametrize("name", FLOATS)
def test_a_value_of_any_type_is_rounded_to_a_float_tensors(name):
    dtype, numpy_type = types(name)

    @cute.jit
    def kernel(raw, three):
        cells = cute.recast_tensor(raw, dtype)
        for i, source in enumerate(SHUFFLED):
            cu.atomic_add(cells, i, types(source)[0](three[0]))
        cu.atomic_sub(cells, len(SHUFFLED), 0.1)

    cells = np.zeros(len(SHUFFLED) + 1, numpy_type)
    result = run_kernel(kernel, bits(cells), np.array([3], np.int32))[0]
    np.testing.assert_array_equal(result, bits(np.array([3] * len(SHUFFLED) + [-0.1], numpy_type)))


def test_reaches_the_element_that_indexing_reads_in_any_layout():
    def views(pointer):
        rows = cute.make_layout((8, 32), stride=(32, 1))
        nested = cute.make_layout(((2, 4), (4, 8)), stride=((128, 1), (4, 16)))
        return [
            cute.make_tensor(pointer, rows),
            cute.make_tensor(pointer, nested),
            cute.make_tensor(pointer + 255, cute.make_layout((8, 32), stride=(-1, -8))),
            cute.make_tensor(
                pointer, cute.make_composed_layout(cute.make_swizzle(3, 2, 3), 0, rows)
            ),
            cute.make_tensor(cute.recast_ptr(pointer, cute.make_swizzle(3, 4, 3)), rows),
        ]

    @cute.jit
    def kernel(cells, seen):
        i = cu.thread_index()
        for space in cutlass.range_constexpr(2):
            memory = (cells, cu.shared_memory(Int32, 256, alignment=1024))[space]
            for v, view in enumerate(views(memory.iterator)):
                memory[i] = 0
                cu.syncthreads()
                cu.atomic_add(view, (i % 8, i // 8), i)
                cu.atomic_add(view, cutlass.Uint8(i), 1000 * i)
                cu.syncthreads()
                seen[space, v, i] = view[i]
                cu.syncthreads()

    _, seen = run_kernel(
        kernel, np.zeros(256, np.int32), np.zeros((2, 5, 256), np.int32), block=256
    )
    np.testing.assert_array_equal(seen, np.broadcast_to(1001 * np.arange(256), seen.shape))


def test_offsets_past_two_to_the_31_do_not_wrap():
    @cute.jit
    def kernel(cells):
        # Only the last row of this tensor is backed by memory.
        layout = cute.make_layout((2**20 + 1, 4096), stride=(4096, 1))
        big = cute.make_tensor(cells.iterator + Int64(cu.laneid() - 1) * 2**32, layout)
        cu.atomic_add(big, (cu.laneid() + 2**20, 1), 5)
        cu.atomic_add(big, (2**20, 2), 6)

    assert run_kernel(kernel, np.zeros(4, np.int32))[0].tolist() == [0, 5, 6, 0]


def test_every_order_and_scope_counts_right():
    sems, scopes = ("relaxed", "acquire", "release", "acq_rel"), ("cta", "cluster", "gpu", "sys")

    def count(tensor):
        for i, (sem, scope) in enumerate(itertools.product(sems, scopes)):
            cu.atomic_add(tensor, i, 1, sem=sem, scope=scope)

    @cute.jit
    def kernel(counts):
        copy = cu.shared_memory(Float32, 256)
        copy[cu.thread_index()] = 0.0
        cu.syncthreads()
        count(copy)
        count(counts)
        cu.syncthreads()
        if cu.thread_index() < 16:
            cu.atomic_add(counts, cu.thread_index(), copy[cu.thread_index()])

    assert run_kernel(kernel, np.zeros(16, np.float32), block=256)[0].tolist() == [512] * 16


def test_dtype_makes_a_tensor_of_an_unsigned_pointer_compare_unsigned():
    @cute.jit
    def kernel(cells):
        pointer = cute.recast_ptr(cells.iterator, dtype=cutlass.Uint64)
        tensor = cute.make_tensor(pointer, cute.make_layout(3))
        cu.atomic_min(tensor, 0, 2**63, dtype=cutlass.Uint64)
        cu.atomic_max(tensor, 1, 2**63, dtype=cutlass.Uint64)
        tensor[2] = Int64(cu.atomic_min(tensor, 2, 0, dtype=cutlass.Uint64) > 1)

    (cells,) = run_kernel(kernel, np.array([5, 5, -1], np.int64))
    assert cells.view(np.uint64).tolist() == [5, 2**63, 1]
