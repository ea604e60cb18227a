"""The host's side of printf's pacing, against a stand-in for the driver."""

import contextlib
import ctypes
import threading
import time
import types

import numpy as np
import pytest

from cute_utils.debug.pacing import layout, meters
from cute_utils.host import driver

DEFAULT_RING = 3 << 20


class Driver:
    """Notes how many slots had been written at each wait, which is when a ring is emptied."""

    def __init__(self):
        self.ring, self.is_frozen, self.is_capturing = DEFAULT_RING, False, False
        self.words = np.zeros(layout.DEVICE_WORDS, np.int64)
        self.page, self.waits, self.starts_during_a_wait = None, [], 0
        self.beats_in_a_wait = 0

    def __call__(self, name, *args):
        if name == "cuCtxSetLimit":
            if self.is_frozen:
                raise driver.DriverError("refused")
            self.ring = args[1]
        elif name == "cuMemcpyHtoDAsync":
            self.words[:] = args[1]
        elif name == "cuMemHostGetDevicePointer":
            self.page = np.ctypeslib.as_array((ctypes.c_int64 * 32).from_address(args[0]))
            return args[0]
        elif name == "cuStreamSynchronize":
            self.waits.append(int(self.page[layout.WRITTEN]))
            self.page[layout.STARTED] += self.starts_during_a_wait
            deadline = time.monotonic() + 10
            while self.beats_in_a_wait and self.page[layout.HEARTBEAT] < self.beats_in_a_wait:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.001)
        answers = {"cuCtxGetLimit": self.ring, "cuStreamIsCapturing": self.is_capturing}
        return answers.get(name, 1)

    def wait_for_grant_above(self, slots):
        deadline = time.monotonic() + 30
        while self.page[layout.GRANTED] <= slots:
            assert time.monotonic() < deadline
            time.sleep(0.001)


@pytest.fixture
def card(monkeypatch):
    stand_in = Driver()
    monkeypatch.setattr(driver, "call", stand_in)
    monkeypatch.setattr(driver, "beside_captures", contextlib.nullcontext)
    library = types.SimpleNamespace(cuCtxGetId=8)
    no_libcuda = types.SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: library})
    monkeypatch.setattr(meters, "ctypes", no_libcuda)
    return stand_in


@pytest.mark.parametrize("obstacle", [None, "is_frozen", "is_capturing"])
def test_the_window_is_a_third_of_the_ring_that_could_be_had(card, obstacle):
    if obstacle:
        setattr(card, obstacle, True)
    meters.Meter("context", 1, 0)
    assert card.ring == (DEFAULT_RING if obstacle else 128 << 20)
    assert card.words[layout.ALLOWED] == card.words[layout.WINDOW] == card.ring // 256 // 3


def test_space_is_granted_only_for_lines_that_a_wait_has_taken(card, capfd):
    card.is_frozen = True
    meters.Meter("context", 1, 0)
    for _ in range(5):
        card.page[[layout.WRITTEN, layout.STARTED]] = granted = int(card.page[layout.GRANTED])
        card.wait_for_grant_above(granted)
        assert card.waits[-1] == granted
        assert card.page[layout.GRANTED] == granted + 4096
    assert capfd.readouterr().out == ""


def test_a_wait_during_which_a_line_is_begun_does_not_count(card):
    card.is_frozen = True
    meter = meters.Meter("context", 1, 0)
    card.starts_during_a_wait = 1
    card.page[[layout.WRITTEN, layout.STARTED]] = 4096
    meter._empty()
    meter._empty()  # the line is still half written
    assert (card.waits, card.page[layout.GRANTED]) == ([0, 4096], 4096)
    card.starts_during_a_wait = 0
    card.page[layout.WRITTEN] = 4097
    card.wait_for_grant_above(4096)
    assert card.page[layout.GRANTED] == 4097 + 4096


@pytest.mark.parametrize(("written", "notices"), [(12288, 0), (12289, 1)])
def test_the_output_says_when_more_was_written_than_the_ring_holds(card, capfd, written, notices):
    card.is_frozen = True
    meters.Meter("context", 1, 0)
    card.page[[layout.WRITTEN, layout.STARTED]] = written
    card.wait_for_grant_above(written)
    assert capfd.readouterr().out.count("output above may be cut") == notices


def test_a_slow_wait_has_heartbeats_when_no_thread_can_start(card, monkeypatch):
    """Python 3.12 starts none in an exit handler, which is where a script's last lines arrive."""

    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    meters.Meter("context", 1, 0)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    card.beats_in_a_wait = 3
    card.page[[layout.WRITTEN, layout.STARTED]] = granted = int(card.page[layout.GRANTED])
    card.wait_for_grant_above(granted)
    assert card.page[layout.HEARTBEAT] >= 3
