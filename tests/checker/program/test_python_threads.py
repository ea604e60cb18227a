"""Work that several Python threads submit. Here they never overlap, but in another run they may."""

import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

import cute_utils as cu
from tests.checker.program import kernels
from tests.checker.program.kernels import SIZE, lines, ones

pytestmark = pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")


def at_once(*functions):
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def told_by(signal, wait):
    def both(first, second):
        at_once(lambda: (first(), signal()), lambda: (wait(), second()))

    return both


def by_chance(first, second):
    done = []

    def wait():
        while not done:
            time.sleep(0.001)

    told_by(lambda: done.append(1), wait)(first, second)


def by_a_pool(first, second):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        first()
        pool.submit(second).result()
        first()


def by_a_queue(first, second):
    tasks = queue.Queue()
    told_by(lambda: tasks.put(1), tasks.get)(first, second)


def by_a_simple_queue(first, second):
    tasks = queue.SimpleQueue()
    told_by(lambda: tasks.put_nowait(1), tasks.get)(first, second)


def by_a_thread_pool(first, second):
    with ThreadPool(2) as pool:
        first()
        pool.apply(second)
        for _ in pool.imap(lambda function: function(), [first]):
            second()


def by_an_item_that_was_put_too_early(first, second):
    tasks = queue.SimpleQueue()
    by_chance(lambda: (tasks.put(1), first(), tasks.put(2)), lambda: (tasks.get(), second()))


def by_an_event(first, second):
    event = threading.Event()
    told_by(event.set, event.wait)(first, second)


def by_a_semaphore(first, second):
    semaphore = threading.Semaphore(0)
    told_by(semaphore.release, semaphore.acquire)(first, second)


def by_a_start(first, second):
    first()
    at_once(lambda: at_once(second))


def by_a_join(first, second):
    at_once(lambda: at_once(first))
    second()


def verdict_of(order, shares=True, **options):
    with cu.check(raises=False, **options) as report:
        x, workspace, own, out = ones(4)
        add_one = kernels.compiled(x, x)
        order(lambda: add_one(x, workspace), lambda: add_one(workspace if shares else own, out))
    assert out.tolist() == [3 if shares else 2] * SIZE
    return report


@pytest.mark.parametrize(
    "order",
    [
        *(by_a_pool, by_a_thread_pool, by_a_queue, by_a_simple_queue),
        *(by_an_event, by_a_semaphore, by_a_start, by_a_join),
    ],
)
def test_threads_that_tell_each_other_are_clean(order):
    assert verdict_of(order).verdict == "clean"


@pytest.mark.parametrize("order", [by_chance, by_an_item_that_was_put_too_early])
def test_threads_that_share_memory_in_an_order_of_chance_are_not_clean(order):
    report = verdict_of(order)
    assert report.verdict == "could not check"
    (finding,) = report.undecided.values()
    assert set(finding.places) >= lines("load", "store")
    assert verdict_of(order, ignore="race").verdict == "clean"


def test_threads_that_share_no_written_memory_are_clean():
    assert verdict_of(by_chance, shares=False).verdict == "clean"


@pytest.mark.filterwarnings("ignore:cu.check. NO KERNEL")
def test_a_simple_queue_may_be_put_to_in_the_midst_of_its_own_calls():
    older = queue.SimpleQueue()
    with cu.check(raises=False):
        tasks = queue.SimpleQueue[str]()
        assert isinstance(older, queue.SimpleQueue) and isinstance(tasks, queue.SimpleQueue)
        tasks.put("first")
        sys.setprofile(lambda *_: tasks.put("interruption"))
        try:
            tasks.put("second")
            assert tasks.get() == "first"
        finally:
            sys.setprofile(None)
    assert {tasks.get_nowait() for _ in range(tasks.qsize())} == {"second", "interruption"}
    with pytest.raises(queue.Empty):
        tasks.get(timeout=0.001)


def test_threading_is_left_as_it_was():
    patched = threading.Condition, threading.Thread, queue
    before = [dict(vars(each)) for each in patched]
    verdict_of(by_a_queue)
    assert before == [vars(each) for each in patched]
