"""Each way to call a launcher runs on the simulator, with just the memory that it was given."""

import dataclasses
import re
import signal
import threading
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cuda.bindings.driver import CUstream
from cutlass.cute.runtime import from_dlpack, make_fake_compact_tensor, make_fake_stream, make_ptr

import cute_utils as cu
from cute_utils.launches import hardware
from cute_utils.testing import capture_output
from tests.harness import run_host, run_kernel, run_python, run_script

pytestmark = pytest.mark.filterwarnings("ignore:Dynamic variable in block size")

FFI = "--enable-tvm-ffi"
without_gpu = pytest.mark.skipif(hardware.has_gpu(), reason="a real card answers for itself")


@cute.kernel
def scale(x, y, factor):
    y[cu.grid(1)] = factor * x[cu.grid(1)]


@cute.jit
def launch(x, y, stream, factor: cutlass.Int32 = 2, threads: cutlass.Int32 = 4):
    scale(x, y, factor).launch(grid=(2, 1, 1), block=(threads, 1, 1), stream=stream)


@pytest.fixture
def x():
    return np.arange(8, dtype=np.int32)


@pytest.fixture
def y():
    return np.zeros(8, np.int32)


def fake():
    return make_fake_compact_tensor(cutlass.Int32, (cute.sym_int(),))


def test_a_direct_call_takes_arrays_or_their_dlpack_tensors(x, y):
    made_before = from_dlpack(x)
    with cu.simulate() as simulation:
        launch(made_before, from_dlpack(y), CUstream(0), 3)
        launch(y, x, CUstream(0), factor=5)
    assert (y.tolist(), x.tolist()) == (list(range(0, 24, 3)), list(range(0, 120, 15)))
    assert simulation.launches == 2


def test_a_handle_runs_however_it_is_called_and_in_later_blocks(x, y):
    tensors = from_dlpack(x), from_dlpack(y), CUstream(0)
    with cu.simulate():
        handle = cute.compile(launch, *tensors)
        assert "ld.global" in handle.__ptx__  # as for a GPU tensor
    calls = [
        handle,
        lambda *args: handle.to(0)(*args),
        lambda *args: handle.run_compiled_program(handle.generate_execution_args(*args)[0]),
    ]
    for factor, call in enumerate(calls, 1):
        with cu.simulate():
            call(*tensors, factor)
        assert (y == factor * x).all()
    with pytest.raises(cu.CuteUtilsError, match=r"launch was compiled in a cu.simulate\(\)"):
        handle(*tensors)


def test_tvm_ffi_with_fake_tensors_keeps_its_checks(x, y):
    with cu.simulate():
        stream = make_fake_stream(use_tvm_ffi_env_stream=True)
        handle = cute.compile(launch, fake(), fake(), stream, options=FFI)
        x.flags.writeable = False
        handle(x, y=y, factor=7)
        assert (y == 7 * x).all()
        with pytest.raises(ValueError, match="Mismatched Tensor on argument #1"):
            handle(x, y.view(np.float32))
        with pytest.raises(cu.DeviceFault, match="read-only"):
            handle(y, x)


class Pair(NamedTuple):
    source: cute.Tensor
    target: cute.Tensor


@dataclasses.dataclass(frozen=True)
class Holder:
    source: cute.Tensor
    target: cute.Tensor


@pytest.mark.parametrize(("kind", "options"), [(Pair, FFI), (Holder, "")])
def test_tensors_inside_arguments_are_found_and_named(kind, options, x, y):
    @cute.jit
    def launch_pair(pair: kind, threads: cutlass.Int32):
        scale(pair.source, pair.target, 2).launch(grid=(1, 1, 1), block=(threads, 1, 1))

    pair = kind(*(from_dlpack(a, enable_tvm_ffi=bool(options)) for a in (x, y)))
    with cu.simulate():
        handle = cute.compile(launch_pair, pair, 8, options=options)
        handle(pair, 8)
        assert (y == 2 * x).all()
        with pytest.raises(cu.DeviceFault, match=r"pair\.source"):
            handle(pair, 9)


def test_a_fault_harms_nothing_and_the_next_launch_runs(x):
    frame = np.full(24, -1, np.int32)
    with cu.simulate():
        with pytest.raises(
            cu.DeviceFault, match=r"test_simulate.py:\d+ writes 4 bytes at byte 16 of y"
        ):
            launch(x, frame[8:12], CUstream(0))
        assert (frame[:8] == -1).all() and (frame[12:] == -1).all()
        with pytest.raises(cu.DeviceFault, match="more than 1024 threads"):
            launch(x, frame, CUstream(0), threads=2000)
        launch(x, frame, CUstream(0))
    assert (frame[:8] == 2 * x).all()


def test_a_load_that_the_compiler_has_widened_past_its_tensor_is_no_fault():
    def body(three, total):
        total[0] = three[0] + three[1] + three[2]

    assert run_kernel(body, np.int32([1, 2, 4]), np.int32([0]))[1].tolist() == [7]


def test_a_raw_pointer_reaches_only_the_arrays_that_were_named(x, y):
    @cute.jit
    def through_pointer(pointer: cute.Pointer, y):
        scale(cute.make_tensor(pointer, 8), y, 2).launch(grid=(1, 1, 1), block=(8, 1, 1))

    pointer = make_ptr(cutlass.Int32, x.ctypes.data, cutlass.AddressSpace.gmem)
    with cu.simulate() as simulation:
        with pytest.raises(cu.DeviceFault):
            through_pointer(pointer, y)
        simulation.add(x[:7])
        with pytest.raises(cu.DeviceFault, match="byte 28 of pointer"):
            through_pointer(pointer, y)
    with cu.simulate(arrays=[x]), cu.simulate():
        through_pointer(pointer, y)
    assert (y == 2 * x).all()


@pytest.mark.parametrize("options", ["--gpu-arch sm_90a", f"--gpu-arch sm_90a {FFI}"])
def test_a_handle_from_outside_the_block_says_why_it_cannot_run(options, x, y):
    handle = cute.compile(launch, fake(), fake(), CUstream(0), options=options)
    with cu.simulate(), pytest.raises(cu.UnsupportedError, match="compiled outside the block"):
        handle(x, y, CUstream(0), 2, 4)


def test_host_functions_run_as_they_do_outside(x):
    @cute.jit
    def first(x):
        x[0] += 1
        cu.printf("{}", x[0], prefix=False)

    with cu.simulate(), capture_output() as output:
        first(x)
        cute.compile(first, from_dlpack(x, enable_tvm_ffi=True), options=FFI)(x)
    assert output.lines == ["1", "2"]


@pytest.mark.parametrize("options", ["", FFI])
def test_launches_before_a_failure_of_the_host_function_still_run(options, x, y):
    @cute.jit
    def then_too_much_memory(x, y, smem: cutlass.Int32):
        scale(x, y, 2).launch(grid=(1, 1, 1), block=(8, 1, 1))
        scale(x, y, 3).launch(grid=(1, 1, 1), block=(8, 1, 1), smem=smem)

    with cu.simulate():
        handle = cute.compile(then_too_much_memory, fake(), fake(), 0, options=options)
        with pytest.raises(RuntimeError):
            handle(x, y, 300_000)
    assert (y == 2 * x).all()


@cute.kernel
def say(n):
    cute.printf("kernel {}", n)


@cute.jit
def launch_twice():
    cute.printf("host")
    for n in range(2):
        say(n).launch(grid=(1, 1, 1), block=(1, 1, 1))


def test_printf_is_captured_in_order_whichever_block_is_outside():
    for blocks in ([cu.simulate, capture_output], [capture_output, cu.simulate]):
        with blocks[0]() as outer, blocks[1]() as inner:
            print("before")
            launch_twice()
            print("after")
        output = inner if blocks[1] is capture_output else outer
        assert output.lines == ["before", "host", "kernel 0", "kernel 1", "after"]


@cute.kernel
def spin(flag):
    while cu.atomic_add(flag, 0, 0) == 0:
        cu.atomic_add(flag, 1, 1)


@cute.jit
def launch_spin(flag):
    spin(flag).launch(grid=(1, 1, 1), block=(1, 1, 1))


def test_an_endless_loop_ends_at_the_budget_or_at_ctrl_c(x, y):
    with cu.simulate(budget=1000), pytest.raises(cu.DeviceFault, match="budget"):
        launch_spin(y)

    def interrupt_once_it_runs(before=y[1]):
        while y[1] == before:
            threading.Event().wait(0.01)
        signal.raise_signal(signal.SIGINT)

    with cu.simulate(budget=10**9):
        threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            launch_spin(y)
        launch(x, y, CUstream(0))
    assert (y == 2 * x).all()


def test_the_dsl_is_as_it_was_after_the_block(x):
    def ptx():
        return cu.testing.compile_to_ptx(launch, from_dlpack(x), from_dlpack(x), CUstream(0))

    before = ptx()
    with pytest.raises(ZeroDivisionError), cu.simulate():
        1 / 0  # noqa: B018
    assert ptx() == before


@without_gpu
def test_launchers_learn_of_an_h100():
    with cu.simulate():
        card = cutlass.utils.HardwareInfo()
        assert (card.get_device_multiprocessor_count(), card.get_max_active_clusters(2)) == (
            132,
            66,
        )


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"seed": 1.5}, TypeError, "seed must be an integer"),
        ({"budget": 0}, ValueError, "budget must be at least 1"),
        ({"arrays": np.zeros(3)}, TypeError, r"arrays=\[x\]"),
        ({"arrays": {"table": 7}}, TypeError, "table must be an array or a tensor; got int"),
    ],
)
def test_bad_settings_are_refused(settings, error, words):
    with pytest.raises(error, match=words):
        cu.simulate(**settings)


SCRIPT = """
import sys
from tests.running.test_simulate import CUstream, launch, np
x, y = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
launch(x, y, CUstream(0), int(sys.argv[2]))
print(__name__, sys.argv[1], y[-1])
launch(x, y[:4], CUstream(0))
"""


def test_the_run_command_simulates_a_whole_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run_python("-m", "cute_utils", "run", "--cpu", "script.py", "--seed", "3", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "__main__ --seed 21\n"), done.stderr
    assert 'Traceback (most recent call last):\n  File "script.py", line 7' in done.stderr
    assert done.stderr.endswith("cute-utils: 2 kernels were simulated on the CPU.\n")


def test_a_faults_traceback_has_only_the_users_calls(tmp_path):
    (tmp_path / "script.py").write_text(
        "import contextlib\n"
        "from tests.running.test_simulate import CUstream, launch, np\n"
        "@contextlib.contextmanager\n"
        "def wrapped(): yield\n"
        "@wrapped()\n"
        "def overrun(): launch(np.zeros(8, np.int32), np.zeros(4, np.int32), CUstream(0))\n"
        "overrun()\n"
    )
    done = run_python("-m", "cute_utils", "run", "--cpu", "script.py", cwd=tmp_path)
    assert [line.strip() for line in done.stderr.splitlines() if line.startswith("  File")] == [
        'File "script.py", line 7, in <module>',
        'File "script.py", line 6, in overrun',
    ]


def test_a_script_for_pytorch_on_a_gpu_runs_unedited(tmp_path):
    pytest.importorskip("torch", exc_type=ImportError)  # DSL 4.6.2 puts a torch.py on the path
    (tmp_path / "script.py").write_text(
        "import torch\n"
        "from tests.running.test_simulate import CUstream, launch\n"
        "assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)\n"
        "x = torch.arange(8, dtype=torch.int32).cuda()\n"
        "y = torch.zeros(8, device='cuda:0').to('cuda', torch.int32)\n"
        "launch(x, y, CUstream(torch.cuda.current_stream().cuda_stream))\n"
        "torch.cuda.synchronize()\n"
        "print(y.is_cuda, y.sum().item())\n"
    )
    done = run_python("-m", "cute_utils", "run", "--cpu", "script.py", cwd=tmp_path)
    assert done.stdout == "True 56\n", done.stderr


def test_a_script_finds_its_tensors_on_a_gpu_and_flashinfers_cache_off(tmp_path):
    pytest.importorskip("torch", exc_type=ImportError)
    (tmp_path / "script.py").write_text(
        "import os, torch\n"
        "x = torch.ones(3, device='cuda')\n"
        "assert x.device.type == 'cuda' and x.to(x.device) is x and torch.cuda.device_count()\n"
        "generator = torch.Generator(device=x.device).manual_seed(1)\n"
        "assert isinstance(generator, torch.Generator)\n"
        "@torch.library.custom_op('ours::like', mutates_args=(), device_types='cuda')\n"
        "def like(x: torch.Tensor) -> torch.Tensor: return torch.ones(3, device=x.device)\n"
        "y = torch.rand(3, device=x.device, generator=generator) + like(x)\n"
        "print(y.device, y.cpu().numpy().shape, os.environ['FLASHINFER_CUTE_DSL_DISABLE_CACHE'])\n"
    )
    done = run_python("-m", "cute_utils", "run", "--cpu", "script.py", cwd=tmp_path)
    assert done.stdout == "cuda:0 (3,) 1\n", done.stderr


def test_line_info_ends_with_the_block(tmp_path):
    result = run_script(
        tmp_path,
        """
        @cute.kernel
        def kernel():
            cute.arch.sync_threads()
        @cute.jit
        def launch():
            kernel().launch(grid=(1, 1, 1), block=(1, 1, 1))
        with cu.simulate():
            cute.compile(launch)
        print(".loc" in cute.compile(launch).__ptx__)
        """,
        CUTE_DSL_ARCH="sm_90a",
        CUTE_DSL_KEEP="ptx",
    )
    assert result.stdout == "False\n", result


@pytest.mark.parametrize("place", [run_host, run_kernel])
def test_a_helper_may_use_the_stock_prints_and_asserts(place):
    def helper(n):
        registers = cute.make_rmem_tensor(2, cutlass.Int32)
        registers.fill(n)
        cute.printf("n is {}", n)
        cute.print_tensor(registers)
        cute.testing.assert_(n > 0, "n is not positive")

    with cu.simulate(), capture_output() as output:
        place(lambda n: helper(n), cutlass.Int32(5))
    assert output.lines[0] == "n is 5"


def test_the_dsls_error_for_a_missing_argument_is_the_same_as_outside():
    @cute.jit
    def needs_one(n: cutlass.Int32):
        pass

    def message():
        with pytest.raises(Exception, match=r"test_simulate\.py") as caught:
            cute.compile(needs_one)
        return re.findall(r"\w+\.py[:\d]*", str(caught.value))[0]

    with cu.simulate():
        inside = message()
    assert inside == message()


def test_tvm_ffi_and_its_pytorch_are_imported_only_when_a_program_needs_them(tmp_path):
    pytest.importorskip("tvm_ffi")
    script = """
        import sys, cutlass.cute as cute, numpy as np, cute_utils as cu
        from cute_utils.launches import handles

        @cute.kernel
        def double(a):
            a[0] *= 2

        @cute.jit
        def launch(a):
            double(a).launch(grid=(1, 1, 1), block=(1, 1, 1))

        a = np.ones(1, np.int32)
        with cu.check():
            launch(a)
            assert "torch" not in sys.modules or handles._pytorch_needs_an_extension()
            tensor = cute.runtime.from_dlpack(a, enable_tvm_ffi=True)
            cute.compile(launch, tensor, options="--enable-tvm-ffi")(a)
        assert a[0] == 4
    """
    done = run_script(tmp_path, script)
    assert done.returncode == 0, done.stderr
