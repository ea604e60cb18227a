"""Stand-ins for the timing loops of the DSL, Triton and quack, on a machine with no card.

Each would launch a kernel hundreds of times, for a time that means nothing here. A stand-in gives
the time of one call on the virtual clock. A tuner's calls the function once, and a benchmark's
twice, so that a check sees whether one call races with the next.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cutlass import testing

from cute_utils.launches import patching, streams
from cute_utils.lowering.dsl import patches


def _milliseconds(
    function: Callable[[], object], calls: int = 1, wait: Callable[[], None] = streams.synchronize
) -> float:
    start = streams.Event()
    end = streams.Event()
    streams.synchronize()
    start.record(streams.DEFAULT)
    for _ in range(calls):
        function()
    wait()
    end.record(streams.DEFAULT)
    return start.milliseconds_until(end) / calls


def _dsl_benchmark(callable: Any, **options: Any) -> float:
    given = options.get("kernel_arguments")
    if given is None:
        make_arguments = options.get("workspace_generator") or testing.JitArguments
        given = make_arguments()
    stream = streams.with_handle(int(options.get("stream") or 0))
    wait = streams.synchronize if options.get("use_cupti") else stream.synchronize
    # With several workspaces, one call and the next have different arguments.
    is_repeated = options.get("workspace_count", 1) == 1 and (
        options.get("warmup_iterations", 1) + options.get("iterations", 2) > 1
    )
    call = functools.partial(callable, *given.args, **given.kwargs)
    return 1000 * _milliseconds(call, 2 if is_repeated else 1, wait)


def _dsl_benchmark_for_autotune(callable: Any, *args: Any, **kwargs: Any) -> float:
    own = ("warmup_iterations", "iterations", "use_cold_l2", "print_verbose", "current_stream")
    kwargs = {name: value for name, value in kwargs.items() if name not in own}
    return 1000 * _milliseconds(functools.partial(callable, *args, **kwargs))


def _triton_benchmark(
    fn: Any,
    *others: Any,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    **options: Any,
) -> float | list[float]:
    time = _milliseconds(fn, calls=2)
    if quantiles is not None and len(quantiles) > 1:
        return [time] * len(quantiles)
    return [time] if return_mode == "all" else time


def _quack_benchmark(
    fn: Any,
    arg_sets: Any,
    kwarg_sets: Any,
    extra_kwargs: Any,
    *others: Any,
    quantiles: Sequence[float] | None = None,
    **options: Any,
) -> float | list[float]:
    time = _milliseconds(functools.partial(fn, *arg_sets[0], **kwarg_sets[0], **extra_kwargs))
    return [time] * len(quantiles) if quantiles else time


def _patch_triton(module: Any, undo: contextlib.ExitStack) -> None:
    loops = dict.fromkeys(("do_bench", "do_bench_cudagraph"), _triton_benchmark)
    patching.set_attributes(module, loops, undo)


def _tune_without_disk(tuner: object, key: object, configs: object, tune: Any) -> None:
    """A choice that was made by these times must not be kept for a later run on a card."""
    tune()


def _patch_quack(module: Any, undo: contextlib.ExitStack) -> None:
    loops = {
        "_bench_cuda_graph_l2_rotate": _quack_benchmark,
        "_gpu_warmup": lambda *args, **kwargs: None,  # a hundred products of 4096 × 4096 matrices
    }
    patching.set_attributes(module, loops, undo)
    patching.set_attributes(module.Autotuner, {"check_disk_cache": _tune_without_disk}, undo)


@contextlib.contextmanager
def stand_ins() -> Iterator[None]:
    """Replace the timing loops. The DSL's give microseconds, and the others milliseconds."""
    with contextlib.ExitStack() as undo:
        for hook in patches.BENCHMARKS:
            undo.enter_context(hook.replaced(_dsl_benchmark))
        undo.enter_context(patches.BENCHMARK_FOR_TUNING.replaced(_dsl_benchmark_for_autotune))
        undo.enter_context(patching.patched("triton.testing", _patch_triton))
        undo.enter_context(patching.patched("quack.autotuner", _patch_quack))
        yield
