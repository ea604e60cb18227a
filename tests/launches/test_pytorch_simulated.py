"""What holds for PyTorch only where there is no card: the patches, and the work of streams."""

import math

import cutlass
import cutlass.cute as cute
import pytest

import cute_utils as cu
from cute_utils.launches import hardware, streams
from examples.hopper_gemm import gemm
from tests.harness import run_script
from tests.launches import kernels
from tests.launches.kernels import SIZE

torch = pytest.importorskip("torch", exc_type=ImportError)

pytestmark = [
    pytest.mark.skipif(hardware.has_gpu(), reason="PyTorch has a card"),
    pytest.mark.usefixtures("card"),
]


@pytest.fixture
def work():
    """The work that streams are given during a test."""
    seen = []
    with streams.watching(seen.append):
        yield seen


def span(tensor):
    return tensor.data_ptr(), tensor.nbytes


def spans(operands):
    return [(each.address, math.prod(each.shape)) for each in operands]


def test_an_operator_says_what_it_reads_and_writes(work):
    x = torch.empty(8, device="cuda")
    assert work == []
    x[2:4].fill_(1)
    y = x + 1
    torch.neg(y, out=x)
    x.mul_(y)
    assert [(spans(each.reads), spans(each.writes)) for each in work] == [
        ([], [span(x[2:4])]),
        ([span(x)], [span(y)]),
        ([span(y)], [span(x)]),
        ([span(x), span(y)], [span(x)]),
    ]


def test_reading_a_value_orders_its_stream_before_later_work(work):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(1, device="cuda")
    torch.ones(1, device="cuda")
    assert not work[0].is_before(work[-1])
    with torch.cuda.stream(torch.cuda.ExternalStream(work[0].stream)):
        x.item()
    torch.ones(1, device="cuda")
    assert work[0].is_before(work[-1])


@pytest.mark.parametrize("double", kernels.LAUNCHERS)
def test_a_launch_is_work_of_the_current_stream(double, work):
    x = torch.ones(SIZE, device="cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        double(x, x)
    fill, launch = work
    assert (launch.stream, "double_kernel" in launch.name) == (side.cuda_stream, True)
    assert not fill.is_before(launch)


@pytest.mark.parametrize("use_pdl", [False, True])
def test_a_launch_knows_whether_it_may_start_early(use_pdl, work):
    @cute.kernel
    def kernel():
        cute.arch.griddepcontrol_wait()

    @cute.jit
    def launch():
        kernel().launch(grid=(1, 1, 1), block=(1, 1, 1), use_pdl=use_pdl)

    streams.DEFAULT.submit("a copy, which no launch overlaps")
    launch()
    launch()
    assert [each.may_start_early for each in work] == [False, False, use_pdl]


@pytest.mark.parametrize("double", kernels.LAUNCHERS)
def test_cpu_tensors_alone_are_taken(double):
    x = torch.ones(SIZE)
    double(x, x)
    assert x.tolist() == [2] * SIZE


@pytest.mark.parametrize("double", [kernels.directly, kernels.compiled, kernels.by_pointers])
def test_a_cpu_tensor_among_cuda_ones_is_refused_by_name(double):
    out = torch.zeros(SIZE, device="cuda")
    with pytest.raises(cu.DeviceFault, match="source, which is in CPU memory"):
        double(torch.ones(SIZE), out)
    assert not out.any()


@pytest.mark.parametrize("free", [list.clear, lambda kept: kept[0].resize_(1 << 20)])
def test_an_access_to_a_freed_tensor_says_so(free):
    out = torch.zeros(SIZE, device="cuda")
    kept = [torch.ones(SIZE, device="cuda")]
    stale = kernels.pointer_to(kept[0])
    free(kept)
    with pytest.raises(cu.DeviceFault, match="has been freed"):
        kernels.double_pointers(stale, kernels.pointer_to(out), kernels.CUstream(0))


def test_a_replay_is_checked_as_a_launch():
    x = torch.ones(SIZE, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with cu.check() as report:
        with torch.cuda.graph(graph):
            kernels.directly(x, x)
        assert len(report.launches) == 0
        graph.replay()
    assert (len(report.launches), x.tolist()) == (1, [2] * SIZE)


def test_a_capture_refuses_to_read_a_value():
    x = torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.item()


def test_overlapping_blocks_of_two_threads_leave_pytorch_whole(tmp_path):
    done = run_script(
        tmp_path,
        """
        import contextlib, threading, torch
        from cuda.bindings import driver
        from cute_utils.launches import pytorch

        owners = [torch, torch._C, torch.cuda, torch.cuda.memory, torch.cuda.graphs, driver]
        owners += [torch.Tensor, torch.UntypedStorage, torch.autograd.Variable]
        def refusal():
            try:
                torch.zeros(1, device="cuda")
            except (AssertionError, RuntimeError) as error:
                return type(error), str(error)
        before = [dict(vars(owner)) for owner in owners]
        stock_refusal = refusal()

        def opened():
            stack = contextlib.ExitStack()
            stack.enter_context(cu.simulate())
            stack.enter_context(pytorch.cuda_on_cpu())
            return stack
        first, second = opened(), []
        thread = threading.Thread(target=lambda: second.append(opened()))
        thread.start()
        thread.join()
        first.close()
        x = torch.ones(2, device="cuda") + 1
        print(torch.cuda.is_available(), x.device)
        second[0].close()

        for owner, names in zip(owners, before):
            for name, value in vars(owner).items():
                is_new = name not in names and "cute_utils" in repr(getattr(value, "__code__", ""))
                if is_new or names.get(name, value) is not value:
                    print("changed:", name)
        print(torch.cuda.is_available(), torch.accelerator.is_available())
        print(refusal() == stock_refusal != None, x.cpu().tolist())
        weight = torch.ones(2, requires_grad=True)
        weight.sum().backward()
        print(weight.grad.tolist(), torch.UntypedStorage(4).resize_(8).nbytes())
        with opened():
            print((x + 1).tolist())
        """,
    )
    assert done.stdout.splitlines() == [
        "True cuda:0",
        "False False",
        "True [2.0, 2.0]",
        "[1.0, 1.0] 8",
        "[3.0, 3.0]",
    ], done.stderr


def test_a_plain_block_aligns_cpu_tensors_and_has_streams(tmp_path):
    done = run_script(
        tmp_path,
        """
        with cu.simulate():
            import torch
            made = [torch.zeros(n) for n in (1, 7, 2**20)] + [torch.ones(5) * 2]
            made.append(torch.zeros(3).resize_(100))
            print({x.data_ptr() % 256 for x in made}, made[0].device, torch.cuda.is_available())
            with torch.cuda.stream(side := torch.cuda.Stream()):
                print(torch.cuda.current_stream() == side, torch.cuda.get_device_capability())
            try:
                torch.empty(2**50)
            except RuntimeError as error:
                print("can't allocate" in str(error))
        print(made[1].resize_(1000).shape)
        """,
    )
    expected = "{0} cpu False\nTrue (9, 0)\nTrue\ntorch.Size([1000])\n"
    assert done.stdout == expected, done.stderr


def test_mma_and_pytorchs_product_agree_to_the_last_bit():
    @cute.kernel
    def kernel(mma, a, b, c):
        mine = mma.get_slice(cute.arch.thread_idx()[0])
        left = cute.make_fragment_like(mine.partition_A(a))
        right = cute.make_fragment_like(mine.partition_B(b))
        sums = cute.make_fragment_like(mine.partition_C(c))
        left.store(mine.partition_A(a).load())
        right.store(mine.partition_B(b).load())
        sums.fill(0)
        cute.gemm(mma, sums, left, right, sums)
        mine.partition_C(c).store(sums.load())

    @cute.jit
    def launch(a, b, c):
        op = cute.nvgpu.warp.MmaF16BF16Op(cutlass.Float16, cutlass.Float32, (16, 8, 16))
        kernel(cute.make_tiled_mma(op), a, b, c).launch(grid=(1, 1, 1), block=(32, 1, 1))

    torch.manual_seed(0)
    a, b = (torch.randn(rows, 64, dtype=torch.float16, device="cuda") for rows in (32, 16))
    c = torch.zeros(32, 16, device="cuda")
    launch(*map(cute.runtime.from_dlpack, (a, b, c)))
    assert torch.equal(c, torch.mm(a, b.T, out_dtype=torch.float32))


def test_wgmma_and_pytorchs_product_agree_to_the_last_bit():
    torch.manual_seed(0)
    a, b = (torch.randn(256, 256, dtype=torch.float16, device="cuda") for _ in range(2))
    c = torch.zeros_like(a)
    tensors = (cute.runtime.from_dlpack(each, assumed_align=16) for each in (a, b, c))
    gemm(*tensors, kernels.CUstream(0))
    assert torch.equal(c, a @ b.T)


@pytest.mark.parametrize("dynamic", [False, True])
def test_under_a_check_a_compiled_function_divides_integers_by_a_number(dynamic):
    halve = torch.compile(lambda x: x // 2, backend="eager", fullgraph=True, dynamic=dynamic)
    x = torch.full((SIZE,), 3.5, device="cuda")
    with cu.check():
        kernels.directly(x, x)
        assert halve(x.int()[0]).item() == 3
        assert halve(x.int()).tolist() == [3] * SIZE


def test_the_tools_for_values_read_the_simulated_cards_tensors():
    x = torch.arange(6.0, device="cuda").reshape(2, 3).T
    assert str(cu.diff(x, x.cpu().numpy())).startswith("all 6 elements agree")
    with pytest.raises(AssertionError, match="6 of 6 elements differ"):
        cu.testing.assert_close(x + 1, x)
    with pytest.raises(cu.DeviceAssertionError):
        cu.assert_finite(x / 0)
    for tensor in (x, cute.runtime.from_dlpack(x)):
        with cu.testing.capture_output() as output:
            cu.show(tensor)
        assert output.lines[-1].split()[-2:] == ["2", "5"]


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="an older PyTorch")
def test_a_large_matrix_of_packed_fp4_is_transposed():
    pairs = torch.randint(256, (256, 128), dtype=torch.uint8, device="cuda")
    transposed = pairs.view(torch.float4_e2m1fn_x2).T.contiguous()
    assert torch.equal(transposed.view(torch.uint8), pairs.T)
