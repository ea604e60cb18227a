"""Where tensors live, and their memory."""

import copy
import gc
import io
import pickle

import numpy as np
import pytest

from tests.launches.kernels import SIZE
from tests.launches.pytorch.common import (
    CARD,
    CPU,
    TWO_DEVICES,
    each,
    nn,
    ramp,
    torch,
)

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
