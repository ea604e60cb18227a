"""Uses of PyTorch that mean the same on a card and with none.

A card is the oracle: no test here knows where it runs, and CUDA_VISIBLE_DEVICES="" hides a card.
"""

import copy
import gc
import io
import math
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cute_utils.launches.hardware import has_gpu
from tests.launches import kernels
from tests.launches.kernels import SIZE

torch = pytest.importorskip("torch", exc_type=ImportError)  # DSL 4.6.2 puts a torch.py on the path
nn = torch.nn
F = torch.nn.functional
CARD = torch.device("cuda", 0)
CPU = torch.device("cpu")
TWO_DEVICES = "same device"

pytestmark = pytest.mark.filterwarnings("ignore:There is no GPU")
each_launcher = pytest.mark.parametrize("double", kernels.LAUNCHERS)


@pytest.fixture(autouse=True, scope="module")
def _on_a_card(card):
    if has_gpu() and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the machine's card")


def each(**cases):
    """Parametrize a test's one argument, `case`, with named values."""
    return pytest.mark.parametrize("case", cases.values(), ids=cases.keys())


def ramp(size=SIZE, **options):
    return torch.arange(size, dtype=torch.float32, **{"device": "cuda"} | options)


def same(first, second):
    torch.testing.assert_close(first.cpu(), second.cpu(), rtol=1e-3, atol=1e-3)


# Where a tensor lives


@each(
    zeros=lambda: torch.zeros(3, device="cuda"),
    index=lambda: torch.ones(3, device=0),
    named_index=lambda: torch.full((3,), 2.0, device="cuda:0"),
    device_object=lambda: torch.eye(3, device=torch.device("cuda")),
    from_list=lambda: torch.tensor([1, 2], device="cuda"),
    from_numpy=lambda: torch.as_tensor(np.ones(3), device="cuda"),
    linspace=lambda: torch.linspace(0, 1, 5, device="cuda"),
    randperm=lambda: torch.randperm(5, device="cuda"),
    strided=lambda: torch.empty_strided((2, 3), (1, 2), device="cuda"),
    like=lambda: torch.empty_like(ramp()),
    like_a_cpu_tensor=lambda: torch.zeros_like(torch.ones(3), device="cuda"),
    new_zeros=lambda: ramp().new_zeros(2),
    new_tensor=lambda: ramp().new_tensor([1.0]),
    result=lambda: ramp() + 1,
    reduction=lambda: ramp().sum(),
    second_result=lambda: ramp().sort().indices,
    clone=lambda: ramp().clone(),
    contiguous=lambda: ramp().view(4, 8).T.contiguous(),
    cast=lambda: ramp().to(torch.float8_e4m3fn),
    cat=lambda: torch.cat([ramp(), ramp()]),
    deepcopy=lambda: copy.deepcopy(ramp()),
    parameter=lambda: nn.Parameter(ramp()),
)
def test_a_new_tensor_is_on_the_card_and_aligned(case):
    for tensor in [case() for _ in range(4)]:
        assert (tensor.device, tensor.is_cuda, tensor.is_cpu) == (CARD, True, False)
        assert tensor.data_ptr() % 512 == 0


@each(
    zeros=lambda: torch.zeros(3),
    from_numpy=lambda: torch.from_numpy(np.ones(3)),
    moved=lambda: ramp().cpu(),
    like=lambda: torch.ones_like(ramp(), device="cpu"),
    result=lambda: ramp().cpu() * 2,
)
def test_a_cpu_tensor_says_that_it_is_one(case):
    tensor = case()
    assert (tensor.device, tensor.is_cuda, tensor.get_device()) == (CPU, False, -1)
    assert tensor.numpy().shape == tensor.shape


def test_a_cuda_tensor_describes_itself():
    x = ramp(2)
    assert type(x) is torch.Tensor
    assert repr(x) == "tensor([0., 1.], device='cuda:0')"
    assert (x.type(), x.get_device()) == ("torch.cuda.FloatTensor", 0)
    assert x.untyped_storage().device == CARD
    assert x.__dlpack_device__() == (2, 0)
    assert x.__cuda_array_interface__["data"] == (x.data_ptr(), False)


def test_a_meta_tensor_is_on_neither():
    x = ramp().to("meta")
    assert (x.is_meta, x.is_cuda) == (True, False)


@each(numpy=lambda x: x.numpy(), asarray=np.asarray)
def test_numpy_is_refused_a_cuda_tensor(case):
    with pytest.raises(TypeError, match="cuda:0 device type tensor to numpy"):
        case(ramp())


def test_values_reach_python():
    x = ramp(3)
    assert (x.tolist(), x[2].item(), float(x[1]), bool(x[0])) == ([0, 1, 2], 2, 1, False)
    assert x.numpy(force=True).tolist() == [0, 1, 2]


def test_there_is_no_ninety_ninth_card():
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.zeros(1, device="cuda:99")


# Moves


@each(
    cpu=lambda x: x.cpu(),
    to=lambda x: x.to("cpu"),
    to_keyword=lambda x: x.to(device=CPU),
    to_other=lambda x: x.to(torch.ones(1)),
    type_as=lambda x: x.type_as(torch.ones(1)),
    as_tensor=lambda x: torch.as_tensor(x, device="cpu"),
    copy_=lambda x: torch.empty(SIZE).copy_(x),
)
def test_a_move_to_the_cpu_copies(case):
    x = ramp()
    before = case(x)
    x += 1
    assert before.device == CPU
    assert before.tolist() == list(range(SIZE))


@each(
    cuda=lambda x: x.cuda(),
    cuda_index=lambda x: x.cuda(0),
    to=lambda x: x.to("cuda"),
    to_index=lambda x: x.to(0),
    to_with_type=lambda x: x.to("cuda", torch.float32),
    to_other=lambda x: x.to(ramp()),
    type_as=lambda x: x.type_as(ramp()),
    as_tensor=lambda x: torch.as_tensor(x, device="cuda"),
)
def test_a_move_to_the_card_copies_unless_the_tensor_is_there(case):
    x = torch.zeros(3)
    moved = case(x)
    moved += 1
    assert (moved.device, x.tolist()) == (CARD, [0, 0, 0])
    assert case(moved) is moved


def test_a_copy_can_be_asked_for():
    x = ramp()
    assert x.to("cuda", copy=True).data_ptr() != x.data_ptr()


def test_a_move_keeps_the_order_of_a_dense_tensor():
    x = torch.ones(2, 3, 4).permute(2, 0, 1)
    assert x.cuda().stride() == x.cuda().cpu().stride() == (1, 12, 4)
    assert torch.ones(8)[::2].cuda().stride() == (1,)


@each(
    slice=lambda x: x[:4],
    view=lambda x: x.view(4, 8).T,
    unfold=lambda x: x.unfold(0, 2, 2),
    as_strided=lambda x: x.as_strided((2,), (3,)),
    detach=lambda x: x.detach(),
    data=lambda x: x.data,
    other_type=lambda x: x.view(torch.int32),
    complex=lambda x: torch.view_as_complex(x.view(-1, 2)),
    dlpack=torch.from_dlpack,
    set_=lambda x: x.new_empty(0).set_(x.untyped_storage()),
)
def test_a_view_shares_its_bases_memory(case):
    x = ramp() + 1
    view = case(x)
    view.zero_()
    assert (view.device, view.data_ptr(), x[0].item()) == (CARD, x.data_ptr(), 0)


def test_a_module_moves_both_ways():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).cuda()
    assert {tensor.device for tensor in model.state_dict().values()} == {CARD}
    assert {tensor.device for tensor in model.to("cpu").state_dict().values()} == {CPU}


def test_a_meta_module_gets_memory_on_the_card():
    assert nn.Linear(2, 2, device="meta").to_empty(device="cuda").weight.device == CARD


# Mixing devices


@each(
    add=lambda card, cpu: card + cpu,
    add_reversed=lambda card, cpu: cpu + card,
    in_place=lambda card, cpu: cpu.add_(card),
    out=lambda card, cpu: torch.neg(card, out=cpu),
    cat=lambda card, cpu: torch.cat([card, cpu]),
    mm=lambda card, cpu: card.view(2, 2) @ cpu.view(2, 2),
    where=lambda card, cpu: torch.where(cpu > 0, card, card),
    equal=torch.equal,
    gather=lambda card, cpu: card.gather(0, cpu.long()),
    module=lambda card, cpu: nn.Linear(4, 4)(card.view(1, 4)),
    index=lambda card, cpu: cpu[card.long()],
)
def test_an_operator_refuses_a_cpu_tensor_among_cuda_ones(case):
    with pytest.raises(RuntimeError, match=TWO_DEVICES):
        case(ramp(4), torch.zeros(4))


def test_a_cpu_tensor_with_no_dimensions_is_a_number():
    assert (ramp(2) + torch.tensor(2.0)).tolist() == [2, 3]
    assert (torch.tensor(2.0) * ramp(2)).device == CARD


def test_cpu_indices_pick_from_a_cuda_tensor():
    x = ramp(4)
    x[torch.tensor([0])] = 7
    assert x[torch.tensor([0, 3])].tolist() == x[[0, 3]].tolist() == [7, 3]


def test_a_slice_is_assigned_from_the_cpu():
    x = ramp(4)
    x[1:3] = torch.tensor([8.0, 9.0])
    assert x.tolist() == [0, 8, 9, 3]


def test_assert_close_compares_devices():
    with pytest.raises(AssertionError, match="device"):
        torch.testing.assert_close(ramp(), ramp().cpu())


# Operators


@each(
    remainder=lambda x: x.long() % 5,
    power=lambda x: 2 ** (x / 8),
    mask=lambda x: x[x > 20],
    topk=lambda x: x.topk(3).values,
    cumsum=lambda x: x.cumsum(0),
    einsum=lambda x: torch.einsum("ij,kj->ik", x.view(4, 8), x.view(4, 8)),
    conjugate=lambda x: torch.fft.fft(x).conj() * 2,
    softmax_of_halves=lambda x: x.half().softmax(0, dtype=torch.float32),
    rms_norm=lambda x: F.rms_norm(x.view(4, 8), (8,)),
    layer_norm=lambda x: F.layer_norm(x.view(4, 8), (8,)),
    batch_norm=lambda x: F.batch_norm(x.view(8, 4), None, None, training=True),
    convolution=lambda x: F.conv1d(x.view(1, 1, -1), x[:3].view(1, 1, 3)),
    attention=lambda x: F.scaled_dot_product_attention(*[x.view(1, 1, 4, 8) / 32] * 3),
    masked_attention=lambda x: F.scaled_dot_product_attention(
        *[x.view(1, 1, 4, 8) / 32] * 3, attn_mask=x[:16].view(4, 4) % 3 > 0
    ),
    cross_entropy=lambda x: F.cross_entropy(x.view(4, 8), x[:4].long()),
)
def test_an_operator_and_its_gradient_agree_with_the_cpu(case):
    on_card = ramp(requires_grad=True)
    on_cpu = ramp(device="cpu", requires_grad=True)
    results = [case(on_card), case(on_cpu)]
    assert results[0].device == CARD
    same(*results)
    if results[0].requires_grad:
        for result in results:
            result.real.flatten()[0].backward()
        assert on_card.grad.device == CARD
        same(on_card.grad, on_cpu.grad)


def test_a_mask_may_have_the_sign_bit():
    bits = torch.tensor([-3, 5], dtype=torch.int32, device="cuda")
    assert (bits & 0x80000000).tolist() == [-(2**31), 0]
    assert (bits ^ 0xFFFFFFFF).tolist() == [2, -6]


def test_a_product_of_halves_can_have_32_bits():
    x = torch.full((16, 16), 1 + 2**-7, dtype=torch.bfloat16, device="cuda")
    assert torch.mm(x, x, out_dtype=torch.float32)[0, 0].item() == 16 * (1 + 2**-7) ** 2


@each(
    mm=lambda a, b: a[0] @ b[0],
    bmm=torch.bmm,
    addmm=lambda a, b: torch.addmm(b[0, 0], a[0], b[0], beta=2, alpha=-1),
    out=lambda a, b: torch.baddbmm(b[0, 0], a, b, out=a.new_empty(0)),
    no_terms=lambda a, b: a[..., :0] @ b[:, :0],
)
def test_a_product_of_small_whole_halves_is_exact(case):
    a = torch.arange(2 * 70 * 40).view(2, 70, 40) % 5 - 2.0
    b = torch.arange(2 * 40 * 3).view(2, 40, 3) % 7 - 3.0
    assert case(a.half().cuda(), b.half().cuda()).tolist() == case(a, b).tolist()


def test_a_product_of_integers_is_refused():
    x = ramp(4).long().view(2, 2)
    with pytest.raises(RuntimeError, match="not implemented"):
        x @ x


def test_overlapping_operands_are_refused():
    x = ramp()
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])


def test_out_may_be_a_view():
    x = torch.zeros(4, device="cuda")
    torch.add(ramp(2), 5, out=x[::2])
    assert x.tolist() == [5, 0, 6, 0]


def test_a_mode_sees_one_operator():
    from torch.utils.flop_counter import FlopCounterMode

    x = ramp(16).view(4, 4)
    with FlopCounterMode(display=False) as counter:
        x @ x
    assert counter.get_total_flops() == 2 * 4**3


def test_inference_mode():
    with torch.inference_mode():
        inside = ramp() + 1
    assert inside.is_inference()
    assert not (ramp() + 1).is_inference()


def test_vmap():
    assert torch.vmap(torch.sum)(ramp(4).view(2, 2)).tolist() == [1, 5]


# Resizing


@each(card="cuda", cpu="cpu")
def test_a_tensor_grows_with_its_values_and_its_views(case):
    x = ramp(4, device=case)
    view = x[1:]
    x.resize_(1000)
    x[1] = 9
    assert (x[:4].tolist(), view.tolist()) == ([0, 9, 2, 3], [9, 2, 3])
    assert x.is_cpu or x.data_ptr() % 512 == 0


def test_an_empty_out_is_resized():
    out = torch.empty(0, device="cuda")
    assert torch.add(ramp(3), 1, out=out) is out
    assert (out.tolist(), out.data_ptr() % 512) == ([1, 2, 3], 0)


def test_a_storage_is_freed_and_filled_again():
    x = ramp(4)
    assert x.untyped_storage().resize_(0).nbytes() == 0
    x.untyped_storage().resize_(16)
    assert x.fill_(2).tolist() == [2, 2, 2, 2]


def test_a_storage_is_made_on_the_card():
    storage = torch.UntypedStorage(8, device="cuda").fill_(3)
    assert (storage.device, storage.cpu().tolist()) == (CARD, [3] * 8)


# Autograd and training


def test_a_gradient_crosses_a_move():
    x = torch.ones(2, requires_grad=True)
    (x.cuda() * 3).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (CPU, [3, 3])


def test_gradients_add_up_and_have_gradients():
    x = ramp(3, requires_grad=True)
    (first,) = torch.autograd.grad((x * x * x).sum(), x, create_graph=True)
    first.sum().backward()
    assert x.grad.tolist() == [0, 6, 12]


def test_a_change_in_place_is_noticed():
    y = ramp(requires_grad=True).exp()
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_checkpoint_draws_the_same_numbers_again():
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=False)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


@each(plain={"foreach": False}, foreach={"foreach": True}, fused={"fused": True})
def test_an_optimizer_steps(case):
    weight = nn.Parameter(ramp(2))
    optimizer = torch.optim.Adam([weight], lr=0.5, **case)
    weight.sum().backward()
    optimizer.step()
    same(weight.detach(), torch.tensor([-0.5, 0.5]))


def test_a_scaler_skips_a_step_that_overflows():
    weight = nn.Parameter(ramp(2))
    scaler = torch.amp.GradScaler("cuda", init_scale=4.0)
    scaler.scale((weight * math.inf).sum()).backward()
    scaler.step(torch.optim.SGD([weight], lr=1))
    scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0, 1], 2)


def test_a_recurrent_module_runs():
    model = nn.LSTM(4, 4)
    expected, _ = model(ramp(device="cpu").view(8, 4) / 32)
    same(model.cuda()(ramp().view(8, 4) / 32)[0], expected)


# Autocast


@each(default=(None, torch.float16), bfloat16=(torch.bfloat16, torch.bfloat16))
def test_autocast_narrows_products_on_the_card_alone(case):
    asked, expected = case
    x = ramp(16).view(4, 4)
    with torch.autocast("cuda", dtype=asked):
        assert (x @ x).dtype == expected
        assert (x.cpu() @ x.cpu()).dtype == torch.float32


def test_autocast_widens_what_it_widens_on_a_card():
    x = ramp().half()
    with torch.autocast("cuda"):
        assert {x.softmax(0).dtype, x.sum().dtype, x.exp().dtype} == {torch.float32}


def test_the_cpus_autocast_leaves_the_card_alone():
    x = ramp(16).view(4, 4) + 2**-10
    with torch.autocast("cpu"):
        product = x @ x
    assert torch.equal(product, x @ x)


def test_a_functions_inputs_are_cast():
    class Identity(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.bfloat16)
        def forward(context, x):
            return x.clone()

    with torch.autocast("cuda"):
        assert Identity.apply(ramp()).dtype == torch.bfloat16


# Random numbers


@each(torch=torch.manual_seed, cuda=torch.cuda.manual_seed, all=torch.cuda.manual_seed_all)
def test_a_seed_repeats_the_cards_numbers(case):
    def draw(seed):
        case(seed)
        return torch.randn(4, device="cuda").tolist() + F.dropout(ramp()).tolist()

    assert draw(5) == draw(5) != draw(6)
    assert torch.cuda.initial_seed() == 6


def test_the_card_and_the_cpu_draw_apart():
    torch.manual_seed(1)
    alone = torch.rand(4).tolist()
    torch.manual_seed(1)
    on_card = torch.rand(4, device="cuda").tolist()
    F.dropout(ramp())
    assert torch.rand(4).tolist() == alone != on_card


def test_the_cards_state_is_saved_and_restored():
    state = torch.cuda.get_rng_state()
    first = torch.rand(4, device="cuda")
    torch.cuda.set_rng_state(state)
    assert state.device == CPU
    assert torch.equal(first, torch.rand(4, device="cuda"))


def test_fork_rng_restores_the_card():
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand(4, device="cuda")
    assert torch.equal(first, torch.rand(4, device="cuda"))


def test_a_generator_of_ones_own():
    generator = torch.Generator(device="cuda").manual_seed(3)
    first = torch.randint(99, (8,), device="cuda", generator=generator)
    torch.manual_seed(3)
    assert isinstance(generator, torch.Generator)
    assert (generator.device.type, generator.initial_seed()) == ("cuda", 3)
    assert torch.equal(first, torch.randint(99, (8,), device="cuda"))


def test_a_copy_of_a_generator_draws_the_same_numbers():
    generator = torch.Generator("cuda").manual_seed(3)
    draws = [
        torch.rand(4, device="cuda", generator=each)
        for each in (copy.deepcopy(generator), generator)
    ]
    assert torch.equal(*draws)


def test_a_cpu_generator_is_refused_on_the_card():
    with pytest.raises(RuntimeError, match="'cuda' device type for generator"):
        torch.rand(2, device="cuda", generator=torch.Generator())


# The default device


def test_set_default_device():
    torch.set_default_device("cuda")
    try:
        assert torch.get_default_device() == CARD
        assert (torch.ones(2) + 1).device == nn.Linear(2, 2).weight.device == CARD
        assert torch.ones(2, device="cpu").device == CPU
    finally:
        torch.set_default_device(None)
    assert torch.ones(2).device == CPU


def test_a_device_is_a_with_block():
    with torch.device("cuda"):
        assert torch.tensor([1]).device == CARD


def test_the_current_device_is_not_the_default_one():
    torch.cuda.set_device(0)
    with torch.cuda.device(0), torch.cuda.device_of(ramp()):
        assert (torch.cuda.current_device(), torch.ones(1).device) == (0, CPU)


# Pinned memory


@each(
    made=lambda: torch.ones(4, pin_memory=True),
    copied=lambda: torch.ones(4).pin_memory(),
    view=lambda: torch.ones(8).pin_memory()[4:],
)
def test_pinned_memory_is_the_cpus(case):
    x = case()
    assert (x.is_pinned(), x.device, x.clone().is_pinned()) == (True, CPU, False)
    assert x.pin_memory() is x
    assert x.cuda(non_blocking=True).tolist() == [1, 1, 1, 1]


def test_a_cuda_tensor_cannot_be_pinned():
    assert not ramp().is_pinned()
    with pytest.raises(RuntimeError, match="pin"):
        ramp().pin_memory()


def test_an_asynchronous_copy_to_the_cpu_is_pinned():
    x = ramp(2).to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert (x.is_pinned(), x.tolist()) == (True, [0, 1])


def test_a_loader_pins_its_batches():
    loader = torch.utils.data.DataLoader(torch.ones(4), batch_size=2, pin_memory=True)
    assert [batch.is_pinned() for batch in loader] == [True, True]


# What torch.cuda says


def test_there_is_a_hopper_card():
    properties = torch.cuda.get_device_properties(CARD)
    assert torch.cuda.is_available()
    assert torch.cuda.device_count() >= 1
    assert torch.cuda.get_device_capability() == (properties.major, properties.minor) == (9, 0)
    assert torch.cuda.get_device_name(0) == properties.name
    assert (properties.warp_size, properties.shared_memory_per_block_optin) == (32, 227 << 10)


def test_the_build_has_cuda():
    assert torch.backends.cuda.is_built()
    assert int(torch.version.cuda.split(".")[0]) >= 12
    assert "sm_90" in torch.cuda.get_arch_list()


def test_bfloat16_is_supported():
    assert torch.cuda.is_bf16_supported(including_emulation=False)


def test_cuda_is_the_accelerator():
    assert torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert torch.accelerator.current_device_index() == 0
    assert torch.get_device_module() is torch.cuda


def test_nvtx_takes_ranges():
    with torch.cuda.nvtx.range("outer {}", 1):
        assert isinstance(torch.cuda.nvtx.range_push("inner"), int)
        torch.cuda.nvtx.mark("here")
        assert isinstance(torch.cuda.nvtx.range_pop(), int)
    torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("another"))


def test_nvidias_profiler_is_started_and_stopped():
    with torch.cuda.profiler.profile():
        assert ramp(2).sum() == 1


def test_the_profiler_sees_an_operator():
    x = ramp()
    with torch.profiler.profile() as profile:
        x.neg()
    assert "aten::neg" in {event.key for event in profile.key_averages()}


# Memory statistics


@pytest.fixture
def baseline():
    """The bytes in use, which no garbage of another test's is part of."""
    gc.collect()
    return torch.cuda.memory_allocated()


def test_a_storage_counts_once_and_while_it_lives(baseline):
    x = torch.empty(1000, dtype=torch.uint8, device="cuda")
    view = x[1:]
    on_cpu = x.cpu()
    del x
    assert torch.cuda.memory_allocated() - baseline == 1024
    del view, on_cpu
    assert torch.cuda.memory_allocated() == baseline


def test_the_peak_is_kept_until_it_is_reset(baseline):
    torch.cuda.reset_peak_memory_stats()
    torch.empty(4096, dtype=torch.uint8, device="cuda")
    assert torch.cuda.max_memory_allocated() - baseline == 4096
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == baseline


def test_a_resize_is_counted(baseline):
    x = torch.empty(1, dtype=torch.uint8, device="cuda")
    x.resize_(2048)
    assert torch.cuda.memory_allocated() - baseline == 2048


def test_the_statistics_agree(baseline):
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total == torch.cuda.get_device_properties(0).total_memory
    assert torch.cuda.memory_stats()["allocated_bytes.all.current"] == baseline
    assert torch.cuda.memory_reserved() >= baseline
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_too_much_memory_is_refused():
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2**40, device="cuda")


# Saving and loading


@each(
    as_saved=("cuda", None, CARD),
    cpu_as_saved=("cpu", None, CPU),
    to_the_cpu=("cuda", "cpu", CPU),
    to_the_card=("cpu", "cuda", CARD),
    by_a_table=("cuda", {"cuda:0": "cpu"}, CPU),
)
def test_a_saved_tensor_is_loaded_where_it_is_mapped(case):
    saved_from, map_location, expected = case
    file = io.BytesIO()
    torch.save(ramp(3, device=saved_from), file)
    file.seek(0)
    loaded = torch.load(file, map_location=map_location)
    assert (loaded.device, loaded.tolist()) == (expected, [0, 1, 2])


def test_a_tensor_is_pickled():
    loaded = pickle.loads(pickle.dumps(ramp(3)))
    assert (loaded.device, loaded.tolist()) == (CARD, [0, 1, 2])


# Threads


def test_another_thread_uses_the_card():
    x = ramp(2)
    with ThreadPoolExecutor() as pool:
        y = pool.submit(lambda: x + torch.ones(2, device="cuda")).result()
        with pytest.raises(RuntimeError, match=TWO_DEVICES):
            pool.submit(lambda: x + torch.ones(2)).result()
    assert (y.device, y.tolist()) == (CARD, [1, 2])


def test_each_thread_has_its_own_current_stream():
    seen = []
    with torch.cuda.stream(torch.cuda.Stream()):
        thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_stream()))
        thread.start()
        thread.join()
    assert seen == [torch.cuda.default_stream()]


# Streams and events


def test_streams_have_identity():
    first = torch.cuda.Stream()
    second = torch.cuda.Stream(priority=-1)
    default = torch.cuda.default_stream()
    assert len({first, second, default, torch.cuda.current_stream()}) == 3
    assert default.cuda_stream == 0 != first.cuda_stream != second.cuda_stream
    assert (first.device, second.priority, isinstance(first, torch.Stream)) == (CARD, -1, True)


@each(function=lambda stream: torch.cuda.stream(stream), itself=lambda stream: stream)
def test_a_stream_is_current_in_its_with_block(case):
    outer = torch.cuda.Stream()
    inner = torch.cuda.Stream()
    with case(outer):
        with case(inner):
            assert torch.cuda.current_stream() == inner
        with torch.cuda.stream(None):
            assert torch.cuda.current_stream().cuda_stream == outer.cuda_stream
            assert torch._C._cuda_getCurrentRawStream(0) == outer.cuda_stream
            assert torch.accelerator.current_stream().stream_id == outer.stream_id
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_an_external_stream_keeps_its_handle():
    handle = torch.cuda.Stream().cuda_stream
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        assert torch.cuda.current_stream().cuda_stream == handle


def test_a_stream_waits_for_another():
    side = torch.cuda.Stream()
    x = ramp(2)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x + 1
    x.record_stream(side)
    torch.cuda.current_stream().wait_event(side.record_event())
    assert y.tolist() == [1, 2]
    assert side.query()


def test_an_event_gets_its_handle_when_it_is_recorded():
    first = torch.cuda.Event()
    assert (first.cuda_event, first.query()) == (0, True)
    first.record()
    second = torch.cuda.current_stream().record_event()
    assert 0 != first.cuda_event != second.cuda_event


@each(cuda=lambda: torch.cuda.Event, any_accelerator=lambda: torch.Event)
def test_time_passes_between_events(case):
    start = case()(enable_timing=True)
    end = case()(enable_timing=True)
    start.record()
    torch.cuda._sleep(10_000)
    end.record()
    end.synchronize()
    assert 0 < start.elapsed_time(end) < math.inf
    assert isinstance(start, torch.Event)


@each(untimed=(False, True), unrecorded=(True, False))
def test_some_events_give_no_time(case):
    is_timed, is_recorded = case
    events = [torch.cuda.Event(enable_timing=is_timed) for _ in range(2)]
    for event in events if is_recorded else ():
        event.record()
    torch.cuda.synchronize()
    with pytest.raises((ValueError, RuntimeError), match="Both events must be"):
        events[0].elapsed_time(events[1])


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


# CUDA graphs


def test_a_graph_works_at_each_replay_and_not_before():
    x = ramp(2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        x += 1
        y = (x * 10).sum()
    assert not torch.cuda.is_current_stream_capturing()
    assert x.tolist() == [0, 1]
    graph.replay()
    assert (x.tolist(), y.item()) == ([1, 2], 30)
    x.fill_(4)
    graph.replay()
    assert y.item() == 100


@each_launcher
def test_a_graph_replays_a_kernel(double):
    x = ramp()
    double(x, torch.empty_like(x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(x, x)
    graph.replay()
    graph.replay()
    same(x, 4 * ramp())


def test_a_launch_on_another_stream_is_left_out_of_a_graph():
    x = ramp()
    other = torch.cuda.Stream()
    kernels.compiled(x, torch.empty_like(x))
    graph = torch.cuda.CUDAGraph()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the graph is empty
        with torch.cuda.graph(graph):
            kernels.compiled(x, x, other.cuda_stream)
    torch.cuda.synchronize()
    graph.replay()
    graph.replay()
    same(x, 2 * ramp())


def test_a_stream_joins_a_capture_by_waiting():
    x = ramp(2)
    side = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x += 1
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    graph.replay()
    assert x.tolist() == [2, 3]


def test_a_graph_draws_new_numbers_at_each_replay():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x = torch.rand(4, device="cuda")
    graph.replay()
    first = x.tolist()
    graph.replay()
    assert x.tolist() != first


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_a_module_is_graphed_with_its_backward_pass():
    model = nn.Linear(4, 1, bias=False, device="cuda")
    graphed = torch.cuda.make_graphed_callables(model, (torch.zeros(1, 4, device="cuda"),))
    output = graphed(ramp(4).view(1, 4))
    output.sum().backward()
    same(output.detach(), (model.weight.detach() * ramp(4)).sum().view(1, 1))
    assert model.weight.grad.tolist() == [[0, 1, 2, 3]]


def test_a_capture_refuses_a_copy_to_unpinned_memory():
    x = ramp(2)
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        (x + 1).cpu()
