import gc
import threading

import pytest

from cute_utils.host import threads


@pytest.mark.parametrize("is_ours", [False, True])
def test_no_finalizer_runs_in_a_thread_of_ours(is_ours):
    finalized_in = []

    class Cycle:
        def __del__(self):
            finalized_in.append(threading.current_thread())

    def allocate():
        [[] for _ in range(20_000)]

    thread = threads.Background(allocate, "test") if is_ours else threading.Thread(target=allocate)
    gc.collect()
    garbage = Cycle()
    garbage.itself = garbage
    del garbage
    thread.start()
    thread.join()
    gc.collect()
    assert finalized_in == [threading.current_thread() if is_ours else thread]
