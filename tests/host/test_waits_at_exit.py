"""Waits for the GPU in an exit handler, where Python 3.12 starts no thread."""

import pytest

from tests.harness import run_python

SCRIPT = """
import atexit, os, signal, threading, time
from cute_utils.host import driver

def refuse(_):
    raise RuntimeError("can't create new thread at interpreter shutdown")

def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)

def finish():
    threading.Thread.start = refuse
    driver.interruptibly(lambda: print("waited"))
    if CAN_BE_INTERRUPTED:
        try:
            driver.interruptibly(lambda: time.sleep(20), [press_ctrl_c])
        except KeyboardInterrupt:
            print("interrupted")

signal.signal(signal.SIGINT, signal.default_int_handler)
driver.current_context = lambda: "context"
atexit.register(finish)
CAN_BE_INTERRUPTED = True
"""

BEFORE = {
    "a kernel was traced": "driver.context_for_kernels()",
    "an earlier wait": "driver.interruptibly(lambda: None)",
    "a fork": """
driver.context_for_kernels()
if os.fork():
    os._exit(os.wait()[1])
driver.context_for_kernels()
""",
}


@pytest.mark.parametrize("before", BEFORE)
def test_a_wait_runs_its_checks_and_ends_at_ctrl_c(before):
    assert run_python("-c", SCRIPT + BEFORE[before]).stdout == "waited\ninterrupted\n"


def test_with_no_thread_to_be_had_the_work_is_still_done():
    assert run_python("-c", SCRIPT + "CAN_BE_INTERRUPTED = False").stdout == "waited\n"
