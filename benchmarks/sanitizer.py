"""What compute-sanitizer finds in the checker's corpus, by kind. It needs a Hopper card.

    python -m benchmarks.sanitizer

A bug counts as found if any of the four tools reports anything at all, at whatever line. A run
that does not end is killed, and finds nothing. Each kernel also runs once under no tool.
"""

import faulthandler
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cute_utils.checker.findings import KINDS
from examples.device_arrays import DeviceArray, why_no_hopper
from tests.checker.corpus import BUGS, PROGRAMS

TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
PATIENCE_S = 3
#: The first line of a report. The tools' summaries and complaints of a killed process are not.
_REPORT = re.compile(r"^=+ (?!COMPUTE|ERROR SUM|RACECHECK SUM|Error: process|Target )(\S.*)", re.M)


def launch_each(names):
    """Run bugs or twins until one spoils the process, saying where each begins and how it ends."""
    for name in names:
        program = BUGS[name].program if name in BUGS else PROGRAMS[name]
        a, out, expected = program.arrays()
        a, out = DeviceArray(a), DeviceArray(out)
        launch = program.compile(a, out, name if name in BUGS else "")
        print(f"@begin {name}", flush=True)
        faulthandler.dump_traceback_later(PATIENCE_S, exit=True)
        try:
            launch()
            print("@end", "right" if np.array_equal(out.numpy(), expected) else "wrong", flush=True)
        except Exception:  # the DSL's errors and the driver's have no other base in common
            print("@end fault", flush=True)
            return
        faulthandler.cancel_dump_traceback_later()


def under(tool, names):
    """For each name, how its run ended and the tool's first report."""
    options = f"--tool {tool} --print-limit 0 --report-api-errors no --show-backtrace no".split()
    command = ["compute-sanitizer", *options] if tool else []
    results = {}
    while left := [name for name in names if name not in results]:
        run = [*command, sys.executable, "-m", "benchmarks.sanitizer", *left]
        done = subprocess.run(run, capture_output=True, text=True)
        if "@begin" not in done.stdout:
            raise SystemExit(f"Nothing ran under {tool}:\n{done.stdout}{done.stderr}")
        for part in done.stdout.split("@begin ")[1:]:
            end, report = re.search(r"@end (\w+)", part), _REPORT.search(part)
            results[part.split()[0]] = (end[1] if end else "hang", report and report[1])
            print(tool or "plain", part.split()[0], *results[part.split()[0]], flush=True)
    return results


def main():
    if reason := why_no_hopper():
        raise SystemExit(f"The corpus was not run: {reason}.")
    subprocess.run(["compute-sanitizer", "--version"], check=True)
    names, shares = [*BUGS, *PROGRAMS], max(os.cpu_count() // (len(TOOLS) + 1), 1)
    jobs = [(tool, names[first::shares]) for tool in ("", *TOOLS) for first in range(shares)]
    results = {tool: {} for tool, _ in jobs}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (tool, _), some in zip(jobs, pool.map(lambda job: under(*job), jobs), strict=True):
            results[tool] |= some
    reported = {name for tool in TOOLS for name, (_, report) in results[tool].items() if report}
    print(f"\n{'kind':14} bugs found   with no tool")
    groups = {kind: [name for name, bug in BUGS.items() if bug.kinds[0] == kind] for kind in KINDS}
    for kind, group in (groups | {"all": list(BUGS), "right kernels": list(PROGRAMS)}).items():
        ends = Counter(results[""][name][0] for name in group)
        print(f"{kind:14} {len(group):4} {len(reported & set(group)):5}   {dict(ends)}")


if __name__ == "__main__":
    launch_each(sys.argv[1:]) if sys.argv[1:] else main()
