"""Print each litmus test's verdict from the checker, beside what it does on the card.

The card is used from another process, which is replaced after a test that faults or does not end.
"""

import multiprocessing

from benchmarks.litmus.endings import ENDINGS
from benchmarks.litmus.kernels import verdict_of, wrong_values_on_card
from benchmarks.litmus.maps import MAPS
from benchmarks.litmus.orderings import ORDERINGS, THREADS
from benchmarks.litmus.pools import POOLS
from cute_utils.errors import CuteUtilsError

BLOCKS = 264
ROUNDS = 500
#: How long a test may take, with the start of its process.
PATIENCE_S = 12


def of_ordering(test):
    return f"{wrong_values_on_card(test, BLOCKS, ROUNDS)} wrong"


def of_pool(test):
    return "hangs" if wrong_values_on_card(test, blocks=1) else "ends"


def of_ending(test):
    wrong_values_on_card(test, 2 * max(test.cluster, 1))
    return "ends"


def _work(outcome_of, tests, parent):
    """Send each test's outcome, and whether the process can run another."""
    for test in tests:
        try:
            parent.send((outcome_of(test), True))
        except CuteUtilsError as error:
            is_watchers_trap = outcome_of is of_ending and "LAUNCH_FAILED" in str(error)
            parent.send(("hangs" if is_watchers_trap else f"faults ({error})", False))
            return


def outcomes(outcome_of, tests):
    """Each test with what it does on the card. The caller must not have used the card itself."""
    forking = multiprocessing.get_context("fork")
    left = list(tests)
    while left:
        ours, theirs = forking.Pipe()
        process = forking.Process(target=_work, args=(outcome_of, left, theirs), daemon=True)
        process.start()
        theirs.close()
        goes_on = True
        while left and goes_on:
            outcome, goes_on = ours.recv() if ours.poll(PATIENCE_S) else ("is killed", False)
            yield left.pop(0), outcome
        process.kill()


def main():
    print(f"A count is of at most {BLOCKS * THREADS * ROUNDS} values passed.")
    groups = ((of_ordering, ORDERINGS + MAPS), (of_ending, ENDINGS), (of_pool, POOLS))
    for outcome_of, tests in groups:
        print()
        for test, outcome in outcomes(outcome_of, tests):
            print(f"{test.name:48} {verdict_of(test):16} {outcome}", flush=True)
