import pickle

import cutlass
import pytest

import cute_utils as cu
from tests.harness import run_host

GRID, BLOCK = (3, 2, 2), (16, 4, 4)


def picked(selector, **more):
    return {
        (b, t)
        for b in range(12)
        for t in range(256)
        if selector.matches(block=b, thread=t, grid_dim=GRID, block_dim=BLOCK, **more)
    }


@pytest.mark.parametrize(
    ("selector", "blocks", "threads"),
    [
        (cu.block(7), [7], range(256)),
        (cu.block(1, 1), [4], range(256)),
        (cu.block(range(1, 3), 0, 1) & cu.per_block, [7, 8], [0]),
        (cu.block([0, 11]) & cu.per_warp, [0, 11], range(0, 256, 32)),
        (cu.per_warpgroup, range(12), [0, 128]),
        (cu.warpgroup(1) & cu.lane(range(31, 0, -16)), range(12), range(143, 256, 16)),
        (cu.warp([1]) | cu.thread(200), range(12), [*range(32, 64), 200]),
        (~(cu.warpgroup(0) | cu.block(range(1, 12))), [0], range(128, 256)),
        (~cu.everywhere, [], []),
    ],
    ids=str,
)
def test_who_is_picked(selector, blocks, threads):
    assert picked(selector) == {(b, t) for b in blocks for t in threads}


def test_cluster_ranks_count_x_first():
    chosen = picked(cu.cluster_rank(3) & cu.per_block, cluster_dim=(1, 2, 2))
    assert chosen == {(9, 0), (10, 0), (11, 0)}


def test_threads_are_linear_over_x_y_and_z():
    assert cu.thread(83).matches(block=(0, 0, 0), thread=(3, 1, 1), grid_dim=GRID, block_dim=BLOCK)


def test_a_selector_is_a_value():
    selector = cu.block(1) & ~(cu.warp([2, 1]) | cu.lane(range(4)))
    assert str(selector) == "block(1) & ~(warp([1, 2]) | lane(range(0, 4)))"
    assert {selector, pickle.loads(pickle.dumps(selector))} == {selector}
    with pytest.raises(AttributeError):
        selector._kind = "everywhere"


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: cu.lane(32), ValueError, "from 0 to 31"),
        (lambda: cu.block(-1), ValueError, "no index -1"),
        (lambda: cu.warp([]), ValueError, "nobody"),
        (lambda: cu.warp(1.0), TypeError, "Python int"),
        (lambda: cu.block((1, 2)), TypeError, "two things"),
        (lambda: cu.block(0) and cu.per_warp, TypeError, "combine with &"),
        (lambda: cu.block(0) & True, TypeError, "when="),
        (lambda: run_host(cu.warp, cutlass.Int32(1)), TypeError, "when="),
        (
            lambda: cu.per_warp.matches(block=0, thread=32, grid_dim=1, block_dim=32),
            ValueError,
            "outside",
        ),
    ],
)
def test_bad_input(build, error, cause):
    with pytest.raises(error, match=cause):
        build()
