"""Timing of GPU work with CUDA events."""

import statistics

from cuda.bindings import driver

from examples.device_arrays import check, use_gpu


def microseconds(launches, stream=0, *, rounds=15, calls=20):
    """The median time of one call, for each function in the dict `launches`.

    Each function has to queue its work on `stream`, and to take longer on the GPU than in Python.
    They take turns, `calls` at a time, so that a drifting clock or temperature touches all alike.
    """
    use_gpu()
    start, stop = (check(driver.cuEventCreate(0)) for _ in range(2))
    times = {name: [] for name in launches}
    for _ in range(1 + rounds):
        for name, launch in launches.items():
            launch()  # so that the GPU is already busy when the clock starts
            check(driver.cuEventRecord(start, stream))
            for _ in range(calls):
                launch()
            check(driver.cuEventRecord(stop, stream))
            check(driver.cuEventSynchronize(stop))
            times[name].append(1000 * check(driver.cuEventElapsedTime(start, stop)) / calls)
    for event in (start, stop):
        check(driver.cuEventDestroy(event))
    return {name: statistics.median(each[1:]) for name, each in times.items()}  # [0] warms up
