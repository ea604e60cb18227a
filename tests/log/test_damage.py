"""No cut and no flipped bit changes a log's records in silence."""

import gzip
import os
import shutil
import time
import warnings
from pathlib import Path

import cutlass.cute as cute
import numpy as np
import pytest
from cutlass import Int32

import cute_utils as cu
from cute_utils.cli import main
from cute_utils.log.buffers.areas import Plan
from cute_utils.log.files import following, live
from cute_utils.log.files.writing import LiveFile
from tests.harness import run_python, start_script

DATA = Path(__file__).parent / "data"
TILE = np.arange(1, 13, dtype=np.int32).reshape(3, 4)


@cute.jit
def steps(t, count):
    for k in range(count):
        cu.printf("k={} {}", k, k * 1000)
        cu.printf("{}", (k,) * 9, when=k % 4 == 0)
    cu.show(t, "t")


@cute.kernel
def kernel(t, count: Int32):
    steps(t, count)


@cute.jit
def both(t: cute.Tensor, on_host: Int32, in_kernel: Int32):
    steps(t, on_host)
    kernel(t, in_kernel).launch(grid=(2, 1, 1), block=(32, 1, 1))


@pytest.fixture(scope="module")
def run():
    tensor = cute.runtime.from_dlpack(TILE)
    with cu.simulate(), cu.record():
        handle = cute.compile(both, tensor, 0, 0)
    return lambda on_host, in_kernel: handle(tensor, on_host, in_kernel)


def load(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is not whole")
        return cu.load_log(path)


def contents(log):
    counts = (log.dropped, log.incomplete, log.unexplained, log.rank)
    return str(log), log.events.tolist(), log.launches, counts


def fate(path, whole):
    """What reading makes of a damaged file. It must give nothing that the whole one lacks."""
    try:
        log = load(path)
    except cu.LogError:
        return "refused"
    if contents(log) == contents(whole):
        return "harmless"
    assert set(str(log).splitlines()) <= set(str(whole).splitlines())
    assert set(log.events.tolist()) <= set(whole.events.tolist())
    assert log.incomplete or log.dropped > whole.dropped
    assert len(log) + log.incomplete + log.dropped >= len(whole) + whole.dropped
    return "counted"


def flip(path, offset, bit):
    with open(path, "r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), offset)


def fates_of_flips(path, count, seed=0):
    """Flip seeded bits, one at a time, in or beside what has been written."""
    whole, random, fates = load(path), np.random.default_rng(seed), set()
    data = np.fromfile(path, np.uint8)
    used = np.flatnonzero(data[: len(data) // 64 * 64].reshape(-1, 64).any(axis=1))
    # Each page has the same chance, or else the text of the sites would get most flips.
    _, page, lines = np.unique(used // 64, return_inverse=True, return_counts=True)
    chances = 1 / lines[page] / len(lines)
    for line in random.choice(used, count, p=chances).tolist():
        offset, bit = 64 * line + int(random.integers(64)), int(random.integers(8))
        flip(path, offset, bit)
        fates.add(fate(path, whole))
        flip(path, offset, bit)
    return fates


def copy_while_open(run, folder, slots=1000, keep="first"):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The record log was full")
        with cu.simulate(), cu.record(32 * slots, keep=keep, path=folder / "run.log") as log:
            run(60, 60)
            shutil.copy(folder / "run.log", folder / "copy.log")
    assert contents(load(folder / "copy.log")) == contents(log)
    return folder / "copy.log"


@pytest.mark.parametrize("slots, keep", [(1000, "first"), (50, "first"), (50, "last")])
def test_a_flipped_bit_in_a_live_file_is_refused_or_counted(run, tmp_path, slots, keep):
    path = copy_while_open(run, tmp_path, slots, keep)
    # The file's layout depends on the checkout's path, so one seed's flips may miss every record.
    assert any(fates_of_flips(path, 80, seed) >= {"refused", "counted"} for seed in range(10))


def host_area(path):
    with open(path, "rb") as file:
        return next(each for each in live._entries(file) if each.get("port") == "host")["offset"]


def test_every_bit_of_a_host_record_and_of_its_counter_is_checked(tmp_path):
    @cute.jit
    def three(n: Int32):
        for k in range(n):
            cu.printf("{}", k)

    path = tmp_path / "copy.log"
    with cu.record(4096, path=tmp_path / "run.log") as log:
        three(3)
        shutil.copy(tmp_path / "run.log", path)
    second = host_area(path) + Plan(128).pages(0)[0] + 16
    places = {
        offset: "counted"
        for half in (0, 2048)
        for offset in range(second + half, second + half + 16)
    }
    places |= dict.fromkeys(range(host_area(path) + 200, host_area(path) + 216), "refused")
    for offset, expected in places.items():
        for bit in range(8):
            flip(path, offset, bit)
            assert fate(path, log) == expected
            flip(path, offset, bit)
    flip(path, second, 0)
    with pytest.warns(RuntimeWarning, match="1 record was cut short or damaged"):
        damaged = cu.load_log(path)
    assert damaged.values(damaged.events["site"][0])["k"].tolist() == [0, 2]
    assert main(["diff", str(path), str(tmp_path / "run.log")]) == 2


def test_a_live_file_that_is_cut_anywhere_is_refused(run, tmp_path):
    path = copy_while_open(run, tmp_path)
    size, random = path.stat().st_size, np.random.default_rng(0)
    cuts = {*range(80), *random.integers(size, size=30).tolist(), host_area(path), size - 1}
    for cut in sorted(cuts, reverse=True):
        os.truncate(path, cut)
        with pytest.raises(cu.LogError, match="damaged"):
            cu.load_log(path)


def test_a_page_that_was_lost_is_refused_or_counted(run, tmp_path):
    path = copy_while_open(run, tmp_path)
    whole, data = load(path), path.read_bytes()
    pages = [start for start in range(0, len(data), 4096) if any(data[start : start + 4096])]
    noticed = 0
    with open(path, "r+b", buffering=0) as file:
        for start in pages:
            os.pwrite(file.fileno(), bytes(4096), start)
            try:
                log = load(path)
                assert log.incomplete or contents(log) == contents(whole)
                noticed += bool(log.incomplete)
            except cu.LogError:
                noticed += 1
            os.pwrite(file.fileno(), data[start : start + 4096], start)
    assert noticed >= 6


def test_a_flipped_bit_in_a_large_saved_log_is_refused(run, tmp_path):
    with cu.simulate(), cu.record() as log:
        run(300, 4)
    log.save(tmp_path / "run.npz")
    assert "counted" not in fates_of_flips(tmp_path / "run.npz", 100)
    array = (tmp_path / "run.npz").read_bytes().index(b"\x93NUMPY", 200)
    for offset in range(array, array + 128):
        flip(tmp_path / "run.npz", offset, offset % 8)
        assert fate(tmp_path / "run.npz", log) == "refused"
        flip(tmp_path / "run.npz", offset, offset % 8)


def test_the_file_of_a_process_killed_in_a_kernel_is_whole_and_checked(tmp_path):
    script = """
        @cute.kernel
        def spin(t):
            for k in range(3):
                cu.printf("step {}", k, prefix=False)
            while t[0] >= 0:
                t[1] += 1
        @cute.jit
        def launch(t):
            spin(t).launch(grid=(1, 1, 1), block=(1, 1, 1))
        with cu.simulate(budget=10**12), cu.record(4096, path="run.log"):
            launch(np.zeros(2, np.int64))
        """
    path, lines = tmp_path / "run.log", "step 0\nstep 1\nstep 2"
    with start_script(tmp_path, script) as process:
        try:
            while not (path.exists() and str(load(path)) == lines):
                assert process.poll() is None
                time.sleep(0.1)
        finally:
            process.kill()
    assert (str(cu.load_log(path)), cu.load_log(path).incomplete) == (lines, 0)
    assert fates_of_flips(path, 40) >= {"refused", "counted"}


def test_following_counts_a_record_that_is_damaged_while_its_file_is_written(run, tmp_path):
    path = tmp_path / "run.log"
    with cu.simulate(), cu.record(1 << 16, path=path) as log:
        run(3, 3)
        expected = log.snapshot()
        value = host_area(path) + Plan(2048).pages(0)[0] + 2048 + 8
        flip(path, value, 5)
        news = following.follow([str(path)])
        batches = [next(news)[1]]
    batches += [records for _, records, _ in news]
    lines = [line for each in batches for line in str(cu.Log(each)).splitlines()]
    assert sorted(lines) == sorted(str(expected).splitlines()[1:])
    assert batches[-1].incomplete == 1


def test_a_file_that_is_read_while_it_is_copied_is_not_called_damaged(tmp_path):
    plan, file = Plan(1 << 13), LiveFile(str(tmp_path / "run.log"), 0, {})
    memory = file.add_area("gpu", plan)
    file.publish(plan)
    try:
        for step in range(1, 6):
            for start in plan.pages(0):  # later slots, which no record owns
                memory[start : start + 4096] = bytes([2 * step + 1]) * 4096
            assert cu.load_log(tmp_path / "run.log").incomplete == 0
    finally:
        file.finish(cu.load_log(DATA / "version_2.npz")._records())


def test_a_live_file_of_version_2_opens_whole_and_is_refused_if_cut(tmp_path):
    path = tmp_path / "run.log"
    path.write_bytes(gzip.decompress((DATA / "live_2.log.gz").read_bytes()))
    log = cu.load_log(path)
    assert f"{log}\n" == (DATA / "live_2.txt").read_text()
    assert (log.incomplete, log.launches) == (0, [("rows", (2, 1, 1), (32, 1, 1), (1, 1, 1))])
    assert run_python("-m", "cute_utils", "log", "--follow", path).stdout == f"{log}\n"
    for cut in (3_000_000, 70_000, *range(140, -1, -1)):
        os.truncate(path, cut)
        with pytest.raises(cu.LogError, match="damaged"):
            cu.load_log(path)
