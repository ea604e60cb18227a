"""More lines than the driver's printf buffer holds. Each case has a process, and so a buffer."""

import re
import subprocess
import time
from collections import Counter

import pytest

from tests.harness import run_script, start_script

pytestmark = pytest.mark.card

KERNELS = """
import ctypes, threading
from cuda.bindings import driver
from cutlass import Int32
from examples.device_arrays import DeviceArray, check, synchronize, use_gpu

@cute.kernel
def kernel(body: cutlass.Constexpr, first: Int32):
    body(first + cute.arch.block_idx()[0] * 250 + cu.thread_index())

@cute.jit
def launch(body: cutlass.Constexpr, first: Int32, count: Int32, stream: driver.CUstream):
    kernel(body, first).launch(grid=(count // 250, 1, 1), block=(250, 1, 1), stream=stream)

def flood(body, options=""):
    compiled = cute.compile(launch, body, Int32(0), Int32(0), driver.CUstream(0), options=options)
    return lambda first, count, stream=0: compiled(first, count, driver.CUstream(stream))

def line(i):
    cu.printf("line {}", i, where=cu.everywhere)

def new_stream():
    return int(check(driver.cuStreamCreate(1)))

def freeze_the_buffer():
    use_gpu()
    flood(lambda i: cutlass.if_generate(i == 0, lambda: cute.printf("stock")))(0, 250)
    synchronize()
    limit = driver.CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE
    assert driver.cuCtxSetLimit(limit, 2**28)[0]
"""
START = {"fresh": "use_gpu()\n", "frozen": "freeze_the_buffer()\n"}


def output_of(folder, script, start="frozen"):
    done = run_script(folder, KERNELS + START.get(start, "") + script)
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr
    return done.stdout


def has_each_line_once(output, count):
    numbers = sorted(map(int, re.findall(r"\] line (\d+)", output)))
    return numbers == list(range(count))


def assert_whole(output, count):
    is_whole, says_cut = has_each_line_once(output, count), "may be cut" in output
    assert is_whole and not says_cut, f"{output.count('] line ')} lines; {says_cut=}"


@pytest.mark.parametrize("start", START)
@pytest.mark.parametrize("count", [100_000, 1_000_000])
def test_every_line_arrives_before_the_hosts_next(tmp_path, start, count):
    output = output_of(tmp_path, f"flood(line)(0, {count}); synchronize(); print('end')", start)
    assert_whole(output, count)
    assert output.splitlines()[-1:] == ["end"]


CASES = {
    "several launches": "run = flood(line)\nfor i in range(10): run(10_000 * i, 10_000)",
    "several kernels and streams": """
runs = [flood(lambda i, k=k: cu.printf("line {} {}", i, k, where=cu.everywhere)) for k in range(4)]
for k, run in enumerate(runs): run(25_000 * k, 25_000, new_stream())
""",
    "long lines": """
text = "line {} " + "x" * 1000
flood(lambda i: cu.printf(text, i, where=cu.everywhere))(0, 100_000)
""",
    "many values": """
text = "line {}" + " {} {:#032b}" * 12
flood(lambda i: cu.printf(text, *[i] * 25, where=cu.everywhere))(0, 100_000)
""",
    "TVM-FFI": "flood(line, '--enable-tvm-ffi')(0, 100_000)",
    "another thread": """
run = flood(line)
thread = threading.Thread(target=run, args=(0, 100_000))
thread.start()
thread.join()
""",
    "garbage that waits for the GPU": """
import gc, time
class Unloading:
    def __del__(self):
        use_gpu()
        synchronize()
run = flood(line)
run(0, 100_000)
garbage = Unloading()
garbage.itself = garbage
del garbage
gc.set_threshold(1, 1)  # so a collection comes in the thread that takes the lines
time.sleep(2)
gc.set_threshold(700, 10)
""",
    "replays of a graph": """
run, stream = flood(line), new_stream()
check(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode(0)))
run(0, 100_000, stream)
graph = check(driver.cuGraphInstantiate(check(driver.cuStreamEndCapture(stream)), 0))
check(driver.cuGraphLaunch(graph, stream))
""",
}


@pytest.mark.parametrize("start", START)
@pytest.mark.parametrize("case", CASES)
def test_every_line_arrives_by_the_exit(tmp_path, start, case):
    if case == "TVM-FFI":
        pytest.importorskip("tvm_ffi")
    assert_whole(output_of(tmp_path, CASES[case], start), 100_000)


def test_a_kernel_that_is_compiled_before_any_context(tmp_path):
    script = """
run = flood(line, "--gpu-arch sm_90a")
use_gpu()
run(0, 100_000)
"""
    assert_whole(output_of(tmp_path, script, start=None), 100_000)


def test_shown_rows_arrive_and_warps_stay_whole(tmp_path):
    script = """
array = DeviceArray(np.arange(64, dtype=np.int32).reshape(16, 4))
@cute.kernel
def showing(t):
    cu.show(t, where=cu.per_warp)
    cu.printf("after", where=cu.per_warp)
@cute.jit
def show(t):
    showing(t).launch(grid=(750, 1, 1), block=(256, 1, 1))
show(array.tensor)
"""
    lines = output_of(tmp_path, script).splitlines()[1:]
    counts = Counter(line.partition("] ")[2] for line in lines)
    assert len(counts) == 19
    assert set(counts.values()) == {6000}


@pytest.mark.parametrize("first", ["where=cu.per_warp", "where=cu.everywhere, when=t % 32 == 5"])
@pytest.mark.parametrize("branch", ["True", "t % 32 < 8"])
def test_a_warp_that_has_waited_still_prints_once(tmp_path, first, branch):
    script = f"""
@cute.kernel
def printing():
    t = cu.thread_index()
    for i in range(8):
        if {branch}:
            cu.printf("first {{}}", i, {first})
        cu.printf("second {{}}", i, where=cu.per_warp)
@cute.jit
def run():
    printing().launch(grid=(750, 1, 1), block=(256, 1, 1))
run()
"""
    counts = Counter(line.partition("] ")[2] for line in output_of(tmp_path, script).splitlines())
    del counts[""]
    assert list(counts.values()) == [6000] * 16


def test_a_failed_assert_is_reported_in_a_flood(tmp_path):
    script = """
def body(i):
    line(i)
    cu.device_assert(i != 99_000, "i={}", i)
flood(body)(0, 100_000)
driver.cuCtxSynchronize()
"""
    output = output_of(tmp_path, script)
    assert re.findall(r"assertion .*|\] line 99000\n", output) == [
        "] line 99000\n",
        "assertion `i != 99000` failed: i=99000",
    ]


def test_a_slow_reader_holds_the_kernel_back(tmp_path):
    script = KERNELS + START["frozen"] + "flood(line)(0, 100_000); synchronize()"
    with start_script(tmp_path, script, stdout=subprocess.PIPE) as process:
        first = process.stdout.readline() + process.stdout.readline()
        time.sleep(8)
        assert_whole(first + process.stdout.read(), 100_000)


def test_a_host_that_cannot_answer_ends_with_a_notice_and_does_not_hang(tmp_path):
    script = """
run = flood(line)  # or unloading it would wait for the kernel, without the GIL
run(0, 50_000)
ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize()  # it keeps the GIL
"""
    says_cut = "output above may be cut" in output_of(tmp_path, script).splitlines()[-1]
    assert says_cut
