"""An element is followed through waves and launches, and a replay that differs says so."""

import tracemalloc

import numpy as np
import pytest

import cute_utils as cu
from cute_utils.checker.history.replaying import Replay
from cute_utils.running.histories import LaunchHistory
from cute_utils.simulator import residency
from cute_utils.simulator.observer import Observer
from tests.checker.history.kernels import Kernel, copy_of

PAIRS = Kernel(
    """
    mad.wide.u32 %d0, %g, 8, %x; ld.global.v2.f32 {%r1, %r2}, [%d0];
    add.f32 %r0, %r1, %r2;
    st.global.f32 [%cell], %r0;
    """,
    block=4,
)


def floats(count):
    return copy_of(np.arange(1, count + 1, dtype=np.float32))


def used(origin, array):
    return np.flatnonzero(origin.uses(array)).tolist()


@pytest.fixture
def small_waves(monkeypatch):
    """Each block of a warp is a wave of its own."""
    monkeypatch.setattr(residency, "_WAVE_THREADS", 32)


@pytest.fixture
def replayed(monkeypatch):
    """The intervals that are run again."""
    indices = []
    run = Replay.run
    monkeypatch.setattr(Replay, "run", lambda *args: (indices.append(args[1]), run(*args)))
    return indices


def two_launches(between=lambda middle: None):
    x, middle, out = floats(8), floats(8), floats(4)
    history = PAIRS.run(x, middle)
    between(middle)
    PAIRS.run(middle, out, history)
    return history, x, middle, out


def test_it_goes_through_an_earlier_launch():
    history, x, middle, out = two_launches()
    origin = history.why(out, 1)
    assert (used(origin, x), used(origin, middle), used(origin, out)) == ([4, 5, 6, 7], [2, 3], [])
    assert origin.launch == 1
    assert str(origin).splitlines()[1:] == [
        "  It comes from x[4:8] of launch 0, through k.py:1, k.py:2.",
        "  On the way, kernels stored and read x[2:4].",
    ]
    assert "It comes from x[4:6]," in str(history.why(out, 2))


def test_what_the_host_changed_in_between_is_an_input():
    def double_one(middle):
        middle[2] *= 2  # only one of its bytes changes

    history, x, middle, out = two_launches(double_one)
    origin = history.why(out, 1)
    assert (used(origin, x), used(origin, middle)) == ([6, 7], [2, 3])
    assert "The host changed x[2] between launches" in str(origin)


def test_later_changes_of_the_inputs_do_not_matter_and_no_array_is_changed():
    history, x, middle, out = two_launches()
    x[:] = middle[:] = out[0] = -1
    assert used(history.why(out, 1), x) == [4, 5, 6, 7]
    assert (x == -1).all() and (middle == -1).all() and out[0] == -1


def test_an_element_that_no_kernel_wrote():
    history, x, middle, out = two_launches()
    out[3] = 0.5
    for array, index in [(x, 0), (middle, 6), (out, 3), (floats(2), 1)]:
        origin = history.why(array, index)
        assert (origin.place, origin.block, origin.thread, origin.lines) == (None, None, None, ())
        assert "no kernel wrote" in str(origin)
        assert used(origin, x) == used(origin, middle) == []
    assert "k.py:3 stored 15.0 there, and the host has changed it" in str(history.why(out, 3))


def test_a_store_of_the_value_that_was_there_is_a_store():
    x, out = floats(8), floats(4)
    history = PAIRS.run(x, out)
    other = copy_of(x)
    origin = PAIRS.run(other, out, history).why(out, 0)
    assert (origin.launch, used(origin, other), used(origin, x)) == (1, [0, 1], [])


def test_launches_in_place():
    x = floats(8)
    history = PAIRS.run(x, x, PAIRS.run(x, x))
    assert used(history.why(x, 0), x) == [0, 1, 2, 3]
    assert "It comes from x[0:4]" in str(history.why(x, 0))


def test_an_array_that_no_launch_was_given_gets_a_warning():
    history, x, _, out = two_launches()
    with pytest.warns(UserWarning, match="No launch was given this array"):
        assert not history.why(out, 0).uses(x.copy()).any()


def test_bytes_between_the_elements_of_a_view_are_named():
    x, out = floats(16), floats(4)
    text = str(PAIRS.run(x[::2], out).why(out, 1))
    assert "It comes from x[1] and 4 bytes between the elements of x," in text


def test_only_the_wave_that_stored_the_element_is_run_again(small_waves, replayed):
    kernel = Kernel("ld.global.f32 %r0, [%in]; st.global.f32 [%cell], %r0;", grid=8)
    x, out = floats(256), floats(256)
    origin = kernel.run(x, out).why(out, 170)
    assert (origin.block, origin.thread, used(origin, x)) == (5, 10, [170])
    assert replayed == [5]


def test_waves_that_build_on_each_other_are_each_run_at_most_twice(small_waves, replayed):
    body = "ld.global.f32 %r0, [%in]; mad.wide.u32 %d0, %t, 4, %out; red.global.add.f32 [%d0], %r0;"
    x, out = floats(256), floats(32)
    origin = Kernel(body, grid=8).run(x, out).why(out, 3)
    assert (origin.block, used(origin, x), used(origin, out)) == (7, [*range(3, 256, 32)], [3])
    assert len(replayed) <= 16


@pytest.mark.parametrize("seed", range(3))
def test_a_wave_is_run_again_in_the_order_that_it_had(small_waves, seed):
    """Both halves of each warp loop, and then race to store. The result says which won."""
    kernel = Kernel(
        """
        and.b32 %r1, %t, 16; mad.lo.u32 %r1, %b, 32, %r1; mad.wide.u32 %d0, %r1, 4, %x;
        ld.global.b32 %r0, [%d0]; mad.wide.u32 %d1, %b, 4, %out; mov.b32 %r2, 0;
        setp.lt.u32 %p0, %t, 16; @%p0 bra low;
        high: add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 600; @%p1 bra high;
        st.global.b32 [%d1], %r0; ret;
        low: add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 600; @%p1 bra low;
        st.global.b32 [%d1], %r0;
        """,
        grid=4,
    )
    x = copy_of(np.arange(128, dtype=np.int32))
    out = copy_of(x[:4])
    history = kernel.run(x, out, seed=seed)
    assert [used(history.why(out, block), x) for block in range(4)] == out[:, None].tolist()


def test_a_later_wave_is_run_again_with_the_same_junk(small_waves):
    kernel = Kernel(
        "cp.async.ca.shared.global [%mine], [%in], 4; ld.global.u32 %r1, [%in];"
        "setp.eq.u32 %p0, %t, 0; @%p0 mov.b32 %r0, 0; add.u32 %r0, %r0, %r1;"
        "st.global.b32 [%cell], %r0;",
        grid=3,
    )
    x, out = floats(96), floats(96)
    assert used(kernel.run(x, out).why(out, 90), x) == [90]


def test_a_launch_that_faults_is_followed_as_far_as_it_went():
    kernel = Kernel("ld.global.f32 %r0, [%in]; st.global.f32 [%cell], %r0; trap;")
    x, out, history = floats(32), floats(32), LaunchHistory()
    with pytest.raises(cu.DeviceAssertionError):
        kernel.run(x, out, history)
    assert used(history.why(out, 9), x) == [9]


class Meddler(Observer):
    """Does something while a kernel runs, just after its first load."""

    def __init__(self, act):
        self.act = act

    def access(self, access):
        act, self.act = self.act, lambda: None
        act()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "it stores other values in out"),
        ("setp.eq.f32 %p0, %r0, 0.0; @%p0 mov.b32 %r0, 0;", "its threads took other paths"),
    ],
)
def test_a_replay_that_differs_is_refused(text, reason):
    loads = "ld.global.f32 %r1, [%in]; ld.global.f32 %r0, [%in];"
    kernel = Kernel(f"{loads} {text} st.global.f32 [%cell], %r0;")
    x, out = floats(32), floats(32)
    history = kernel.run(x, out, observers=[Meddler(lambda: x.fill(0))])
    with pytest.raises(cu.CuteUtilsError, match=f"does not reproduce .*{reason}"):
        history.why(out, 0)


def test_a_launch_that_was_interrupted_is_refused():
    def interrupt():
        raise KeyboardInterrupt

    x, out, history = floats(8), floats(4), LaunchHistory()
    with pytest.raises(KeyboardInterrupt):
        Kernel("st.global.b32 [%cell], 0;", 4).run(x, out, history, observers=[Meddler(interrupt)])
    with pytest.raises(cu.CuteUtilsError, match="interrupted"):
        history.why(out, 0)


def test_a_launch_that_ran_unobserved_makes_the_answer_say_so():
    class Deafening(Observer):
        def launch(self, run, execute):
            run.observer = None
            execute(None)

    x, out = floats(8), floats(4)
    origin = PAIRS.run(x, out, observers=[Deafening()]).why(out, 0)
    assert not origin.is_exact
    assert "it is not known which kernel wrote it" in str(origin)


def test_it_keeps_one_copy_of_the_pages_that_are_touched():
    x = np.zeros(2**26, np.float32)
    out = floats(4)
    kernel = Kernel(
        "mad.wide.u32 %d0, %t, 0x4000000, %x; ld.global.f32 %r0, [%d0];st.global.f32 [%cell], %r0;",
        block=4,
    )
    history = kernel.run(x, out)
    tracemalloc.start()
    for _ in range(20):
        kernel.run(x, out, history)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 20 * 2**16
    assert "It comes from x[50331648]" in str(history.why(out, 3))
