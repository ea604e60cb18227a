"""Global memory from `torch.empty` and its like, across launches and through operators."""

import pytest
from cuda.bindings import runtime

import cute_utils as cu
from cute_utils.host import unwritten
from cute_utils.simulator import Simulator
from tests.checker.program import kernels
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
F = torch.nn.functional
HALF = SIZE // 2


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("card")
    return request.param


@pytest.fixture(scope="module")
def add_one(device):
    with cu.check():
        tensors = torch.ones(2, SIZE, device=device)
        compiled = kernels.compiled(*tensors)
        compiled(*tensors)
    return compiled


def is_found(add_one, make, device):
    """Whether a kernel that reads all of `make(an empty tensor)` has a finding."""
    with cu.check(raises=False) as report:
        source = make(torch.empty(SIZE, device=device))  # at: made
        add_one(source, torch.zeros(SIZE, device=device))
    assert report.complete
    assert not report.findings or named(report, "uninitialised") >= lines("made", "load")
    return bool(report.findings)


def first_half_set(tensor):
    tensor[:HALF] = 1
    return tensor


def halves_set(tensor):
    first_half_set(tensor)[HALF:].fill_(2)
    return tensor


def set_through_numpy(tensor):
    tensor = tensor.cpu()
    tensor.numpy()[:] = 3
    return tensor


def indices(tensor):
    return torch.arange(SIZE, device=tensor.device)


def running_mean(tensor):
    mean, variance = torch.zeros_like(tensor), torch.ones_like(tensor)
    F.batch_norm(tensor.expand(2, -1), mean, variance, training=True)
    return mean


def fused_step(gradient):
    weight = torch.ones_like(gradient)
    weight.grad = gradient
    torch.optim.SGD([weight], fused=True).step()
    return weight


UNWRITTEN = {
    "as it is": lambda t: t,
    "half set": first_half_set,
    "all but one element set": lambda t: t.index_fill_(0, indices(t)[1:], 1),
    "every other element set": lambda t: (t[::2].zero_(), t)[1],
    "clone": torch.clone,
    "transposed": lambda t: first_half_set(t).view(8, 8).T.contiguous().flatten(),
    "converted": lambda t: t.bfloat16().float(),
    "by way of the CPU": lambda t: t.cpu().to(t.device),
    "copied": lambda t: torch.ones_like(t).copy_(t),
    "cat": lambda t: torch.cat([torch.ones_like(t)[1:], t[:1]]),
    "arithmetic": lambda t: t * 0.5 + 1,
    "added to in place": lambda t: t.add_(1),
    "out=": lambda t: torch.neg(t, out=torch.ones_like(t)),
    "an out= that is resized": lambda t: torch.neg(t, out=t.new_empty(0)),
    "summed": lambda t: first_half_set(t).sum().repeat(SIZE),
    "gathered": lambda t: first_half_set(t)[indices(t)],
    "layer norm": lambda t: F.layer_norm(first_half_set(t), [SIZE])[:HALF].repeat(2),
    "RMS norm": lambda t: F.rms_norm(first_half_set(t), [SIZE])[:HALF].repeat(2),
    "log softmax": lambda t: first_half_set(t).log_softmax(0),
    "an activation": lambda t: F.softplus(t),
    "sorted": lambda t: first_half_set(t).sort().values,
    "variance": lambda t: first_half_set(t).var().repeat(SIZE),
    "convolved": lambda t: F.conv1d(t[None], t.new_ones(1, 1, 3), padding=1)[0],
    "attended to": lambda t: F.scaled_dot_product_attention(
        *t.new_ones(2, 1, 1, 8, 8), t.view(1, 1, 8, 8)
    ).flatten(),
    "batch norm": lambda t: F.batch_norm(t.view(-1, 2), None, None, training=True).flatten(),
    "its running mean": running_mean,
    "an FFT": lambda t: torch.fft.fft(first_half_set(t)).abs(),
    "conjugated": lambda t: (torch.complex(t, t).conj() * 2).abs(),
    "compared": lambda t: (t.view(torch.int32) != -100).float(),
    "in a narrow range": lambda t: ((t > 1) & (t < 2)).float(),
    "counted in a range": lambda t: t.histc(SIZE, 0.5, 2),
    "solved for": lambda t: torch.linalg.solve(torch.eye(SIZE, device=t.device), t),
    "dropout": lambda t: torch.native_dropout(t, 0.5, True)[0],
    "a draw around it": lambda t: torch.normal(t, 1.0),
    "unique": lambda t: first_half_set(t).unique()[:1].repeat(SIZE),
    "a fused optimiser's step": fused_step,
    "a divisor": lambda t: (indices(t) // t.view(torch.int32)).float(),
    "hidden by a maximum": lambda t: torch.maximum(t, torch.full_like(t, 6e4))[:1].repeat(SIZE),
    "moved by resize_": lambda t: first_half_set(t).resize_(2 * SIZE)[:SIZE],
}
WRITTEN = {
    "zero_": torch.Tensor.zero_,
    "NaN": lambda t: t.fill_(float("nan")),
    "normal_": torch.Tensor.normal_,
    "copy_": lambda t: t.copy_(torch.ones_like(t)),
    "out=": lambda t: torch.neg(torch.ones_like(t), out=t),
    "out= that is resized": lambda t: torch.sinc(torch.ones_like(t), out=t.new_empty(0)),
    "what resize_ keeps": lambda t: first_half_set(t).resize_(2 * SIZE)[:HALF].repeat(2),
    "the rows of an FFT that are set": lambda t: (
        torch.fft.fft(first_half_set(t).view(2, HALF))[0].abs().repeat(2)
    ),
    "the half of a dropout that is set": lambda t: torch.native_dropout(
        first_half_set(t), 0.5, True
    )[0][:HALF].repeat(2),
    "the half of a quotient that is set": lambda t: (
        (indices(t) // first_half_set(t).view(torch.int32))[:HALF].float().repeat(2)
    ),
    "two views": halves_set,
    "indexed": lambda t: t.index_put_((indices(t),), torch.ones_like(t)),
    "zeros_like": torch.zeros_like,
    "where": lambda t: torch.where(indices(t) < HALF, first_half_set(t), 0.0),
    "masked_fill": lambda t: first_half_set(t).masked_fill(indices(t) >= HALF, 0),
    "a comparison under a mask": lambda t: ((first_half_set(t) == 1) & (indices(t) < HALF)).float(),
    "the half that is set": lambda t: first_half_set(t).mul(2)[:HALF].repeat(2),
    "gathered from the half that is set": lambda t: first_half_set(t)[indices(t) // 2],
    "the rows of a layer norm that are set": lambda t: F.layer_norm(
        first_half_set(t).view(2, HALF), [HALF]
    )[0].repeat(2),
    "the half of a convolution that is set": lambda t: F.conv1d(
        first_half_set(t)[None], t.new_ones(1, 1, 1)
    )[0, :HALF].repeat(2),
    "through NumPy": lambda t: set_through_numpy(t).to(t.device),
}


@pytest.mark.parametrize("name", UNWRITTEN)
def test_what_depends_on_unwritten_memory_is_found(name, add_one, device):
    assert is_found(add_one, UNWRITTEN[name], device)


@pytest.mark.parametrize("name", WRITTEN)
def test_what_has_been_written_is_clean(name, add_one, device):
    assert not is_found(add_one, WRITTEN[name], device)


@pytest.mark.parametrize(
    "make",
    [torch.empty_like, lambda t: t.new_empty(SIZE), lambda t: t.new_empty_strided([SIZE], [1])],
)
def test_each_way_to_allocate_is_known(make, add_one, device):
    with cu.check(raises=False) as report, torch.inference_mode():
        out = torch.zeros(SIZE, device=device)
        add_one(make(out), out)
    assert named(report, "uninitialised") >= lines("load", "store")


@pytest.mark.parametrize("threads", [SIZE, SIZE - 1])
def test_a_launch_defines_just_the_bytes_that_it_writes(threads, add_one, device):
    with cu.check(raises=False) as report:
        x, middle = torch.ones(SIZE, device=device), torch.empty(SIZE, device=device)
        run(x, middle, block=threads)
        add_one(middle, x)
    assert [each.threads for each in report.findings] == [(SIZE - 1,)] * (SIZE - threads)


@pytest.mark.parametrize("make", [torch.empty, torch.zeros])
def test_an_atomic_sum_needs_a_first_value(make, device):
    with cu.check(raises=False) as report:
        total = make(1, device=device)  # at: total
        run(torch.ones(SIZE, device=device), total, kernel=kernels.sum_atomically)
    assert (total.item() == SIZE) == (not report.findings) == (make is torch.zeros)
    assert make is torch.zeros or named(report, "uninitialised") >= lines("atomic", "total")


@pytest.mark.parametrize("way", ["select", "product"])
def test_padding_may_be_loaded_if_it_never_matters(way):
    with cu.check(raises=False) as report:
        run(first_half_set(torch.empty(SIZE)), torch.empty(SIZE), way, kernel=kernels.first_half)
    assert bool(report.findings) == (way == "product")


def test_a_replayed_launch_defines_its_output_and_is_not_replayed_on_other_input(monkeypatch):
    simulated, stock = [], Simulator.launch
    monkeypatch.setattr(Simulator, "launch", lambda *args: simulated.append(1) or stock(*args))
    with cu.check(raises=False) as report:
        x = torch.ones(SIZE)
        add_one = kernels.compiled(x, x)
        outs = torch.empty(4, SIZE)  # its rows are all aligned alike
        for out in outs:
            add_one(x, out)
        assert len(simulated) == 2
        assert unwritten.find(outs[-1].data_ptr(), 4 * SIZE) is None

        source = torch.empty(SIZE)
        same_bytes = torch.from_numpy(source.numpy().copy())
        add_one(source, x)
        assert len(report.findings) == 1
        count = report.findings[0].count
        source.copy_(same_bytes)
        add_one(source, x)
    assert [each.count for each in report.findings] == [count]


def test_blocks_that_were_left_out_leave_nothing_unwritten():
    with pytest.warns(RuntimeWarning, match="in part"), cu.check(cu.block(0)) as report:
        x, middle = torch.ones(SIZE), torch.empty(SIZE)
        run(x, middle, kernel=kernels.by_block, grid=SIZE)
        run(middle, x)
    assert not report.findings and not report.not_covered


def test_a_number_that_the_host_takes_from_unwritten_memory_is_found(add_one, device):
    with cu.check(raises=False) as report:
        add_one(*torch.ones(2, SIZE, device=device))
        half_set = first_half_set(torch.empty(SIZE, device=device))  # at: half
        half_set[:HALF].sum().item()
        repr(half_set)
        assert not report.findings
        half_set.sum().item()  # at: item
    assert named(report, "uninitialised") == lines("half", "item")


JUNK = {
    "as it is": lambda t: t,
    "one element": lambda t: t[-1],
    "as integers": lambda t: t.view(torch.int32),
    "converted on the CPU": lambda t: t.cpu().half(),
    "rearranged": lambda t: torch.cat([t, t.flip(0)]).repeat(20),
    "picked": lambda t: t[indices(t)],
    "filled under a mask": lambda t: t.masked_fill_(indices(t) % 2 == 0, 1),
    "filled by index": lambda t: t.index_put_([indices(t)[::2]], t.new_ones(HALF)),
    "a result from the half that is set": lambda t: (t * 2)[:HALF],
}
RESULTS = {
    "a sum": lambda t: t.sum(),
    "a sum, on the CPU": lambda t: t.sum().cpu(),
    "a sum of integers": lambda t: t.view(torch.int32).sum(),
    "sums of rows": lambda t: t.view(2, HALF).sum(1),
    "a comparison": lambda t: t > 0,
    "added to by index": lambda t: t.index_add_(0, indices(t), torch.ones_like(t)),
}


@pytest.mark.filterwarnings("ignore:cu.check. NO KERNEL")
@pytest.mark.parametrize("name", JUNK | RESULTS)
def test_junk_may_be_printed_but_not_a_result_that_is_made_of_it(name, device):
    with cu.check(raises=False) as report:
        half_set = first_half_set(torch.empty(SIZE, device=device))  # at: junk
        print((JUNK | RESULTS)[name](half_set))  # at: print
    assert not report.undecided
    if name in JUNK:
        assert not report.findings
    else:
        assert named(report, "uninitialised") == lines("junk", "print")
        assert report.findings[0].count == 1


WITH_AN_IGNORED_OPERAND = {
    "matrix by vector": lambda t: t.view(8, 8) @ t.new_ones(8),
    "vector by matrix": lambda t: t.new_ones(8) @ t.view(8, 8),
    "beta=0": lambda t: torch.addmm(t.new_empty(8, 8), t.view(8, 8), t.new_ones(8, 8), beta=0),
    "not chosen": lambda t: torch.where(indices(t) < 0, torch.empty_like(t), t),
    "chosen": lambda t: torch.where(indices(t) >= 0, t, torch.empty_like(t)),
}


@pytest.mark.parametrize("name", WITH_AN_IGNORED_OPERAND)
def test_the_allocation_that_is_named_is_one_on_which_the_value_depends(name, device):
    with cu.check(raises=False) as report:
        x = torch.empty(SIZE, device=device)  # at: used
        WITH_AN_IGNORED_OPERAND[name](x).sum().item()  # at: sum
    assert named(report, "uninitialised") == lines("used", "sum")


def test_an_error_that_junk_causes_is_explained(device):
    with cu.check(raises=False) as report, pytest.raises(IndexError):
        index = torch.empty(1, dtype=torch.int64, device=device)  # at: index
        torch.ones(SIZE, device=device)[index]  # at: indexed
    assert named(report, "uninitialised") == lines("index", "indexed")


@pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")
@pytest.mark.parametrize("size", [HALF, SIZE])
@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("take", [lambda t: t.cpu().numpy(), lambda t: t.tolist()])
def test_unwritten_bytes_that_go_to_the_host_are_not_clean(take, is_kept, size, add_one, device):
    with cu.check(raises=False) as report:
        add_one(*torch.ones(2, SIZE, device=device))
        half_set = first_half_set(torch.empty(SIZE, device=device))  # at: taken
        values = [take(half_set[:size])]
        if not is_kept:
            values.clear()
            half_set.zero_()
    assert report.verdict == ("clean" if size == HALF else "could not check")
    assert all(set(each.places) > lines("taken") for each in report.undecided.values())


@pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")
@pytest.mark.parametrize("threads", [SIZE, SIZE - 1])
def test_an_array_may_be_taken_to_be_filled(threads, add_one):
    with cu.check(raises=False) as report:
        x, out = torch.empty(SIZE), torch.empty(SIZE)
        for half in (slice(HALF), slice(HALF, SIZE)):
            x.numpy()[half] = 1
        result = out.numpy()
        run(x, out, block=threads)
    assert result[0] == 2
    assert report.verdict == ("clean" if threads == SIZE else "could not check")


POSITIONS = {
    "argmin": lambda t: t.argmin(),
    "argmax, as a float": lambda t: t.argmax().float(),
    "an index": lambda t: torch.arange(2, device=t.device)[t.argmin(keepdim=True)],
    "a sort": lambda t: t.sort(stable=True).indices[0],
    "among": lambda t: torch.isin(torch.tensor(5, device=t.device), t),
    "sought": lambda t: torch.isin(t, torch.arange(5, 9, device=t.device))[1],
    "equal": lambda t: torch.tensor(torch.equal(t, torch.full_like(t, 5))),
}


@pytest.mark.filterwarnings("ignore:cu.check. NO KERNEL")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("name", POSITIONS)
def test_an_answer_that_few_values_would_change_is_unwritten_too(name, dtype, seed, device):
    with cu.check(raises=False, seed=seed) as report:
        POSITIONS[name](torch.ones(2, dtype=dtype, device=device)).item()
        assert not report.findings
        POSITIONS[name](torch.empty(2, dtype=dtype, device=device)).item()
    assert [each.kind for each in report.findings] == ["uninitialised"]


@pytest.mark.parametrize("filled", [0, HALF, SIZE])
def test_memory_from_cuda_malloc_is_unwritten_through_copies(filled, card):
    with cu.check(raises=False) as report:
        x = torch.ones(SIZE, device="cuda")
        address = runtime.cudaMalloc(4 * SIZE)[1]  # at: malloc
        runtime.cudaMemset(address, 0, 4 * filled)
        kind = runtime.cudaMemcpyKind.cudaMemcpyDeviceToDevice
        runtime.cudaMemcpy(x.data_ptr(), address, 4 * SIZE, kind)
        run(x, torch.zeros_like(x))
        runtime.cudaFree(address)
    assert bool(report.findings) == (filled < SIZE)
    assert filled == SIZE or named(report, "uninitialised") >= lines("malloc", "load")


@pytest.mark.parametrize(
    "grow",
    [lambda t: t.resize_(SIZE), lambda t: t.untyped_storage().resize_(4 * SIZE)],
    ids=["tensor", "storage"],
)
def test_what_a_resize_adds_is_unwritten(grow, add_one, device):
    with cu.check(raises=False) as report:
        x = torch.ones(HALF, device=device)
        grow(x)
        add_one(x.as_strided([SIZE], [1]), torch.zeros(SIZE, device=device))
    assert x[:HALF].tolist() == [1] * HALF
    assert report.findings[0].threads[0] == HALF
    assert "made by resize_" in report.findings[0].message


TAKINGS = {
    "a view": lambda t: t[:SIZE],
    "arithmetic": lambda t: t[:SIZE] * 2,
    "indexed": lambda t: t.view(4096, -1)[0 * indices(t), indices(t)],
    "beside others": lambda t: t.view(4096, -1).index_select(0, indices(t)[:2])[0, :SIZE],
}
WRITERS = {
    "a fill with zeros": lambda t: t[:SIZE].zero_(),
    "a kernel's zeros": lambda t: run(-torch.ones_like(t[:SIZE]), t[:SIZE]),
    "indexing": lambda t: t.view(4096, -1).index_fill_(0, indices(t)[:1], 0),
    "a put": lambda t: t.index_put_([indices(t)], t.new_ones(SIZE)),
}
NON_WRITERS = {
    "nothing": lambda t: None,
    "a sum": lambda t: t.index_add_(0, indices(t), t.new_ones(SIZE)),
    "a put that adds": lambda t: t.index_put_([indices(t)], t.new_ones(SIZE), accumulate=True),
    "a maximum": lambda t: t.scatter_reduce_(0, indices(t), t.new_ones(SIZE), "amax"),
    "a put of junk": lambda t: t.index_put_([indices(t)], t[-SIZE:].clone()),
}


@pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")
@pytest.mark.parametrize("way", TAKINGS)
@pytest.mark.parametrize("writer", WRITERS | NON_WRITERS)
def test_a_tensor_that_is_too_large_for_junk_is_not_called_clean(writer, way, device):
    with cu.check(raises=False) as report:
        large = torch.empty(unwritten.MOST_BYTES, device=device)
        (WRITERS | NON_WRITERS)[writer](large)
        run(TAKINGS[way](large), torch.zeros(SIZE, device=device))
    assert report.verdict == ("could not check" if writer in NON_WRITERS else "clean")
    assert writer in WRITERS or "a tensor of over 256 MiB" in report.not_covered[0]


def test_an_operator_draws_the_same_numbers_from_unwritten_operands():
    def draws(make):
        torch.manual_seed(0)
        return torch.native_dropout(make(SIZE), 0.5, True)[1].tolist(), torch.rand(1).item()

    expected = draws(torch.ones)
    with pytest.warns(RuntimeWarning, match="NO KERNEL"), cu.check(raises=False):
        assert draws(torch.empty) == expected


def junk(seed, dtype, device):
    with cu.simulate(seed):
        return torch.empty(1000, dtype=dtype, device=device).cpu()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int32])
def test_in_plain_simulation_new_memory_holds_junk_that_the_seed_chooses(dtype, device):
    first, again, other = (junk(seed, dtype, device) for seed in (0, 0, 1))
    assert not (first.double().abs() < 32).any()
    assert torch.equal(first.view(torch.uint8), again.view(torch.uint8))
    assert not torch.equal(first.view(torch.uint8), other.view(torch.uint8))


@pytest.mark.parametrize(
    "options",
    [{"layout": "sparse_coo"}, {"layout": "_mkldnn"}, {"dtype": "quint8"}, {"device": "meta"}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_of_other_kinds_are_made_as_usual(options):
    options = {name: getattr(torch, value, value) for name, value in options.items()}
    with cu.simulate():
        made = torch.empty(2, 2, **options)
    assert all(str(getattr(made, name)) == str(value) for name, value in options.items())


def test_following_operators_changes_no_result():
    def results():
        x = torch.linspace(-3, 3, 50).half()
        n = torch.arange(50)
        sparse = torch.eye(3).to_sparse()
        return [x * 0.1, 0.3 - x, n / 7, n * 0.1, x[0] + 1e-3, x.copy_(2), (sparse * 2).to_dense()]

    expected = results()
    with pytest.warns(RuntimeWarning, match="NO KERNEL"), cu.check(raises=False):
        found = results()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
