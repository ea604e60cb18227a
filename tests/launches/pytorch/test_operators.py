"""Operators, autograd, autocast and random numbers."""

import copy
import math

import pytest

from tests.launches.pytorch.common import (
    CARD,
    CPU,
    F,
    each,
    nn,
    ramp,
    same,
    torch,
)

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
