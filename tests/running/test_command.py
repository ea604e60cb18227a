"""`cute-utils check` has one verdict for a whole program, with its threads and its children."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.harness import ROOT, run_python

KERNELS = "from tests.running.kernels import *\nimport os, sys, subprocess, threading\n"


def check(folder, text, *options):
    (folder / "script.py").write_text(text)
    done = run_python("-m", "cute_utils", "check", "--json", *options, "script.py", cwd=folder)
    return done.returncode, json.loads(done.stdout)


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


@pytest.mark.parametrize(
    "body",
    [
        "racy(); os._exit(0)",
        "sys.stdout = open(os.devnull, 'w'); os.close(1); racy()",
        "with cu.check(raises=False): racy()",
        "threading.Timer(0.5, racy).start()",
        "threading.Thread(target=racy, daemon=True).start()",
    ],
)
def test_a_finding_is_reported_however_the_script_goes_on(body, tmp_path):
    status, report = check(tmp_path, KERNELS + body)
    assert (status, report["verdict"], kinds(report)) == (1, "findings", ["race"]), report


def test_children_are_checked_in_the_one_report(tmp_path):
    text = f"""
import multiprocessing, os, subprocess, sys

def child():
    from tests.running.kernels import racy
    racy()

if __name__ == "__main__":
    subprocess.Popen(
        [sys.executable, "-c", "from script import child; child()"],
        env={{"PYTHONPATH": {str(ROOT)!r}}},
    )
    os.environ["PYTHONPATH"] = {str(ROOT)!r}
    multiprocessing.get_context("spawn").Process(target=child).start()
    import cutlass
    multiprocessing.get_context("fork").Process(target=child).start()
"""
    status, report = check(tmp_path, text, "--cpu")
    assert (status, kinds(report), len(report["launches"])) == (1, ["race"], 3)


def test_the_ranks_of_torchrun_are_checked(tmp_path):
    pytest.importorskip("torch", exc_type=ImportError)
    (tmp_path / "script.py").write_text(KERNELS + "[right, racy][int(os.environ['RANK'])]()")
    torchrun = ("torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    arguments = ("check", "--json", "-m", *torchrun, "--nproc-per-node=2", "script.py")
    done = run_python("-m", "cute_utils", *arguments, cwd=tmp_path, timeout=300)
    report = json.loads(done.stdout)
    assert (done.returncode, kinds(report), len(report["launches"])) == (1, ["race"], 2)


def test_what_escapes_the_checker_is_named(tmp_path):
    body = (
        "right()\nsubprocess.run([sys.executable, '-I', '-c', 'pass'])\n"
        "threading.Thread(target=lambda: 1 / 0).start()"
    )
    status, report = check(tmp_path, KERNELS + body)
    escaped, died = report["not_covered"]
    assert (status, "-I`" in escaped, "ZeroDivisionError" in died) == (2, True, True)


def test_a_sitecustomize_of_the_users_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("theirs = True")
    (tmp_path / "script.py").write_text("import sitecustomize; print(sitecustomize.theirs)")
    path = os.pathsep.join([str(ROOT), str(tmp_path)])
    done = run_python("-m", "cute_utils", "check", "script.py", cwd=tmp_path, PYTHONPATH=path)
    assert done.stdout.startswith("True\nNO KERNEL WAS CHECKED")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_a_long_launch_gives_the_report_so_far(number, tmp_path):
    (tmp_path / "script.py").write_text(KERNELS + "racy_and_long()")
    command = [sys.executable, "-m", "cute_utils", "check", str(tmp_path / "script.py")]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(number)
        report = process.stdout.read()
    assert report.startswith("race: kernels.py") and "the signal that stopped the script" in report
    assert process.returncode == 1
