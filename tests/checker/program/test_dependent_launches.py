"""Programmatic dependent launch: what comes before `griddepcontrol.wait` meets earlier kernels."""

import numpy as np
import pytest

import cute_utils as cu
from cute_utils.launches import hardware
from tests.checker.corpus.program import aligned
from tests.checker.program import kernels
from tests.checker.program.kernels import SIDE, SIZE, lines, named, ones, run

pytestmark = pytest.mark.skipif(hardware.has_gpu(), reason="a card's events are not seen")


@pytest.mark.parametrize("first", ["tls", "lst", "ls"])
@pytest.mark.parametrize("second", ["ls", "lws"])
def test_a_read_before_the_wait_races_with_the_kernel_before(first, second):
    x, middle, out = ones(3)
    with cu.check(raises=False) as report:
        run(x, middle, first)
        run(middle, out, second, pdl=True)
    assert named(report, "race") >= lines("load", "store")
    assert ("it never waits" in str(report)) == (second == "ls")


def test_a_read_after_the_wait_is_ordered():
    x, middle, out = ones(3)
    with cu.check():
        run(x, middle, "tls")
        run(middle, out, "wls", pdl=True)
    assert out.tolist() == [3] * SIZE


@pytest.mark.parametrize("reads_its_result", [False, True])
def test_an_invariant_load_may_come_before_the_wait(reads_its_result):
    x, middle, out = ones(3)
    with cu.check(raises=False) as report:
        run(x, middle, "tls")
        run(middle if reads_its_result else x, out, kernel=kernels.invariant_copy, pdl=True)
    assert [finding.kind for finding in report.findings] == ["race"] * reads_its_result
    assert ("may move an invariant load" in str(report)) == reads_its_result


def test_what_no_running_kernel_writes_may_be_read_before_the_wait():
    x, weights, middle, out = ones(4)
    with cu.check() as report:
        run(x, weights)
        run(x, middle, "tls")
        run(weights, out, "lws", pdl=True)
        run(x, middle, "lws", pdl=True)
    assert not report.remarks


@pytest.mark.parametrize(
    ("first", "second", "races"),
    [("tls", "lsw", True), ("tls", "lws", False), ("ls", "lsw", False)],
)
def test_a_write_before_the_wait_races_with_the_reads_of_a_kernel_that_triggers(
    first, second, races
):
    x, middle, other = ones(3)
    with cu.check(raises=False) as report:
        run(x, middle, first)
        run(other, x, second, pdl=True)
    assert [finding.kind for finding in report.findings] == ["race"] * races


@pytest.mark.parametrize(
    ("between", "races"), [("twls", True), ("ls", True), ("wtls", False), ("wls", False)]
)
def test_a_kernel_that_triggers_before_it_waits_lets_the_next_meet_the_one_before(between, races):
    x, early, y, z, out = ones(5)
    with cu.check(raises=False) as report:
        run(x, early, "tls")
        run(y, z, between, pdl=True)
        run(early, out, "lws", pdl=True)
    assert [finding.kind for finding in report.findings] == ["race"] * races
    assert ("The kernels between the two" in str(report)) == races


def test_a_wait_covers_every_kernel_before():
    x, early, y, z, out = ones(5)
    with cu.check():
        run(x, early, "tls")
        run(y, z, "tls", pdl=True)
        run(early, out, "wls", pdl=True)


@pytest.mark.parametrize(
    ("link", "races"),
    [
        ("barrier", False),
        ("cluster barrier", False),
        ("mbarrier", False),
        ("arrival before the wait", True),
        ("nothing", True),
    ],
)
def test_one_warp_waits_for_those_that_synchronise_with_it_afterwards(link, races):
    x, middle, out = ones(3)
    with cu.check(raises=False) as report:
        run(x, middle, "tls")
        run(middle, out, link, kernel=kernels.one_warp_waits, pdl=True)
    assert bool(report.findings) == races, str(report)
    assert not races or named(report, "race") >= lines("untold", "store")


@pytest.mark.parametrize("waits_first", [False, True])
def test_a_bulk_copy_is_early_if_its_thread_is_and_otherwise_orders_its_readers(waits_first):
    middle = aligned(SIZE, np.float32)
    (x,) = ones()
    with cu.check(raises=False) as report:
        run(x, middle, "tls")
        run(middle, x, waits_first, kernel=kernels.bulk_load, pdl=True)
    assert bool(report.findings) != waits_first, str(report)
    assert waits_first or "reads source" in str(report)


def test_a_dependent_launch_is_ordered_like_any_other_with_another_stream():
    x, middle, out = ones(3)
    with cu.check(raises=False) as report:
        run(x, middle, "tls", SIDE)
        run(middle, out, "wls", pdl=True)
    assert named(report, "race") >= lines("load", "store")


def test_a_repeat_that_is_replayed_still_races():
    x, middle, out = ones(3)
    middle[:] = 2
    with cu.check(raises=False) as report:
        run(middle, out, "lws", pdl=True)
        run(x, middle, "tls")
        assert not report.findings
        run(middle, out, "lws", pdl=True)
    assert named(report, "race") >= lines("load", "store")
