"""The host's own use of pinned memory, while a stream copies to or from it."""

import ctypes
import pickle
from operator import methodcaller

import numpy as np
import pytest
from cuda.bindings import runtime

import cute_utils as cu
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("card")
HALF = SIZE // 2


@pytest.fixture
def pinned(card):
    return torch.zeros(SIZE).pin_memory()


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("read", [torch.sum, methodcaller("tolist"), pickle.dumps])
def test_the_host_must_wait_before_it_reads(read, waits, pinned, tensors):
    x, _, out = tensors
    with cu.check(raises=False) as report:
        run(x, out)
        pinned.copy_(out, non_blocking=True)  # at: sent
        if waits:
            torch.cuda.synchronize()
        read(pinned)  # at: read
    assert bool(report.findings) != waits
    assert waits or named(report, "race") == lines("sent", "read")


READS = {
    "an element": lambda a: a[0],
    "a reversed view's": lambda a: a[::-1][-1],
    "chosen elements": lambda a: a[[1, 2]],
    "a loop": lambda a: [*a],
    "arithmetic": lambda a: a.reshape(2, -1) + 1,
    "a reduction": lambda a: a.max(),
    "a function": lambda a: np.concatenate([np.transpose(a), [1]]),
    "a copy": lambda a: a.astype(int),
    "tolist": lambda a: a.tolist(),
}
WRITES = {
    "an element": lambda a: a.__setitem__(0, 1),
    "a slice": lambda a: a[:HALF].__setitem__(..., 1),
    "in place": lambda a: a.__iadd__(1),
    "fill": lambda a: a.fill(1),
    "copyto": lambda a: np.copyto(a, 1),
}
HARMLESS = {
    "views": lambda a: np.reshape(a[:HALF], (2, -1)).T,
    "a split": lambda a: np.split(a, 2),
    "its shape": lambda a: (np.shape(a), np.zeros_like(a), len(a)),
    "the other half": lambda a: (a[HALF], a[[-1]], a[HALF:].sum(), a.__setitem__(-1, 1)),
}
USES = {"reads": READS, "writes": WRITES, "leaves": HARMLESS}


@pytest.mark.parametrize("to_card", [False, True])
@pytest.mark.parametrize(("verb", "name"), [(verb, name) for verb in USES for name in USES[verb]])
def test_an_array_over_pinned_memory_is_watched(verb, name, to_card, pinned, tensors):
    array = pinned.numpy()
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        source, target = (pinned, tensors[2])[:: 1 if to_card else -1]
        target[:HALF].copy_(source[:HALF], non_blocking=True)
        USES[verb][name](array)
        found = bool(report.findings)
        torch.cuda.synchronize()
    assert found == (verb == "writes" or (verb == "reads" and not to_card))


@pytest.mark.parametrize("name", READS)
def test_such_an_array_gives_what_a_plain_one_does(name, pinned):
    pinned.copy_(torch.arange(SIZE))
    found, expected = READS[name](pinned.numpy()), READS[name](np.arange(SIZE, dtype=np.float32))
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected)


UNSEEN = {
    "a random fill": lambda a: np.random.default_rng(0).random(dtype=np.float32, out=a),
    "another tensor": lambda a: torch.from_numpy(a).add_(1),
    "its address": lambda a: ctypes.memset(a.ctypes.data, 1, a.nbytes),
}


@pytest.mark.parametrize("then", ["a wait", "another copy"])
@pytest.mark.parametrize("when", ["before", "during", "after", "in the other half"])
@pytest.mark.parametrize("name", UNSEEN)
def test_a_write_that_is_not_seen_is_found_by_its_effect(name, when, then, pinned, tensors):
    array = pinned.numpy()[:HALF] if when != "in the other half" else pinned.numpy()[HALF:]
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        if when == "before":
            UNSEEN[name](array)
        tensors[2][:HALF].copy_(pinned[:HALF], non_blocking=True)  # at: staged
        if when == "after":
            torch.cuda.synchronize()
        if when != "before":
            UNSEEN[name](array)
        if then == "another copy":
            tensors[2][:HALF].copy_(pinned[:HALF], non_blocking=True)
        torch.cuda.synchronize()
    assert bool(report.findings) == (when == "during")
    assert when != "during" or named(report, "race") >= lines("staged")


@pytest.mark.parametrize("changes", [False, True])
def test_an_array_may_be_taken_during_a_copy_from_it(changes, pinned, tensors):
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        tensors[2].copy_(pinned, non_blocking=True)
        array = pinned.numpy()
        if changes:
            UNSEEN["its address"](array)
        torch.cuda.synchronize()
    assert report.verdict == ("findings" if changes else "clean")


def test_a_tensor_that_is_made_from_a_pinned_array_is_pinned(pinned, tensors):
    alias = torch.from_numpy(pinned.numpy()[HALF:])
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        tensors[2][HALF:].copy_(alias, non_blocking=True)  # at: aliased
        alias.fill_(3)  # at: refilled
    assert named(report, "race") == lines("aliased", "refilled")


@pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")
@pytest.mark.parametrize("way", ["a raw copy", "a kernel", "copy_", "a raw copy and a wait"])
def test_only_pytorchs_own_copies_keep_a_freed_pinned_tensor(way, tensors):
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        temporary = torch.ones(SIZE).pin_memory()
        if way == "copy_":
            tensors[2].copy_(temporary, non_blocking=True)
        elif way == "a kernel":
            run(temporary, tensors[2])
        else:
            kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
            runtime.cudaMemcpyAsync(tensors[2].data_ptr(), temporary.data_ptr(), 4, kind, 0)
        if way.endswith("wait"):
            torch.cuda.synchronize()
        del temporary
        torch.cuda.synchronize()
    assert ("was freed" in str(report)) == (way in ("a raw copy", "a kernel"))


@pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")
@pytest.mark.parametrize("kept", ["the tensor", "a view", "an array", "nothing"])
def test_a_graph_does_not_keep_a_pinned_tensor(kept, tensors):
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        graph, source = torch.cuda.CUDAGraph(), torch.full([SIZE], 7.0).pin_memory()
        with torch.cuda.graph(graph):
            tensors[2].copy_(source, non_blocking=True)  # at: captured
        source = {"the tensor": source, "a view": source[1:], "an array": source.numpy()}.get(kept)
        graph.replay()  # at: replayed
        assert tensors[2].cpu().tolist() == [7] * SIZE
    places = [set(each.places) for each in report.undecided.values()]
    assert places == [lines("captured", "replayed")] * (kept == "nothing")
    assert not report.findings
