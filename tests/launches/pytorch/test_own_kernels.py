"""A program's own kernels, custom ops and `torch.compile`."""

import pytest

from tests.launches import kernels
from tests.launches.kernels import SIZE
from tests.launches.pytorch.common import CARD, each, each_launcher, ramp, same, torch

# Kernels


@each_launcher
def test_a_kernel_changes_the_card_and_not_an_earlier_copy(double):
    x = ramp()
    before = x.cpu()
    double(x, x)
    assert before.tolist() == list(range(SIZE))
    same(x, 2 * before)


@each_launcher
def test_a_kernel_writes_through_a_view_on_a_side_stream(double):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(2 * SIZE, device="cuda")
        double(ramp(), x[SIZE:])
        assert x.tolist() == [0] * SIZE + list(range(0, 2 * SIZE, 2))


def test_a_kernel_refuses_a_cpu_tensor_among_cuda_ones():
    with pytest.raises(ValueError, match="cuda"):
        kernels.with_ffi(ramp(device="cpu"), ramp())


@each(directly=kernels.directly, by_pointers=kernels.by_pointers)
def test_a_kernel_reads_pinned_memory(case):
    pinned = ramp(device="cpu").pin_memory()
    out = torch.empty(SIZE, device="cuda")
    case(pinned, out)
    same(out, 2 * pinned)


def test_a_kernel_runs_in_a_backward_pass():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x

        @staticmethod
        def backward(context, gradient):
            out = torch.empty(SIZE, device=gradient.device)
            kernels.with_ffi(gradient.contiguous(), out)
            return out

    x = ramp(requires_grad=True)
    Double.apply(x).backward(ramp())
    same(x.grad, 2 * ramp())


# Custom ops and torch.compile


@pytest.fixture(scope="module")
def doubled():
    @torch.library.custom_op("cute_utils_tests::doubled", mutates_args=(), device_types="cuda")
    def doubled(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty(SIZE, device=x.device)
        kernels.with_ffi(x.contiguous(), out)
        return out

    doubled.register_fake(torch.empty_like)
    doubled.register_autograd(lambda context, gradient: doubled(gradient))
    return doubled


def test_a_custom_op_for_cuda_runs_there_alone(doubled):
    same(doubled(ramp()), 2 * ramp())
    with pytest.raises((NotImplementedError, RuntimeError), match=r"(?i)cpu"):
        doubled(ramp(device="cpu"))


def test_a_custom_op_has_a_kernel_for_each_device():
    name = "cute_utils_tests::which"
    torch.library.define(name, "(Tensor x) -> str")
    torch.library.impl(name, "cpu", lambda x: "the CPU's")
    which = torch.ops.cute_utils_tests.which
    with pytest.raises(NotImplementedError, match="CUDA"):
        which(ramp())
    torch.library.impl(name, "cuda", lambda x: "the card's")
    assert (which(ramp()), which(ramp().cpu())) == ("the card's", "the CPU's")


def test_opcheck_passes_a_custom_op(doubled):
    results = torch.library.opcheck(doubled, (ramp(requires_grad=True),))
    assert set(results.values()) == {"SUCCESS"}


@each(inductor="inductor", eager="eager")
def test_a_compiled_function_calls_a_custom_op(case, doubled):
    function = torch.compile(lambda x: doubled(x + 1).sum(), backend=case, fullgraph=True)
    x = ramp(requires_grad=True)
    total = function(x)
    total.backward()
    assert (total.device, total.item()) == (CARD, SIZE * (SIZE + 1))
    assert x.grad.tolist() == [2] * SIZE


def test_a_compiled_function_lets_a_custom_op_work_in_place():
    addresses = []

    @torch.library.custom_op("cute_utils_tests::negate", mutates_args=["x"], device_types="cuda")
    def negate(x: torch.Tensor) -> None:
        addresses.append(x.data_ptr())
        x.neg_()

    x = ramp()
    torch.compile(lambda x: negate(x), fullgraph=True)(x)
    assert addresses == [x.data_ptr()]
    same(x, -ramp())


def test_a_compiled_function_breaks_its_graph_at_a_launch():
    @torch.compile(backend="aot_eager")
    def function(x):
        out = torch.ones(SIZE, device="cuda") if x.is_cuda and x.sum().item() else None
        torch.compiler.disable(kernels.compiled)(x + out, out)
        return out - 2

    same(function(ramp()), 2 * ramp())


def test_a_compiled_function_asks_for_the_stream():
    @torch.compile(backend="eager")
    def function(x):
        return x + 1, torch.cuda.current_stream().stream_id, torch.cuda.get_device_capability()

    y, stream, capability = function(ramp(2))
    assert (y.tolist(), stream, capability) == ([1, 2], 0, (9, 0))


def test_a_compiled_function_asks_for_the_cards_properties():
    torch.compiler.reset()

    @torch.compile(backend="eager", fullgraph=True)
    def function(x):
        return x + torch.cuda.get_device_properties(x.device).warp_size

    assert function(ramp(2)).tolist() == [32, 33]
