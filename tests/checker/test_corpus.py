"""The checker finds each planted bug by kind and line, and nothing in the right twins."""

import numpy as np
import pytest

import cute_utils as cu
from cute_utils.checker.findings import KINDS
from tests.checker import corpus

SEEDS = (0, 1, 2)
PROGRAMS = corpus.PROGRAMS | corpus.BLACKWELL_PROGRAMS
BUGS = corpus.BUGS | corpus.BLACKWELL_BUGS


def checked(program, bug=""):
    """For each seed, the report and whether the output is right. It is compiled once."""
    a, out, expected = program.arrays()
    launch = None
    for seed in SEEDS:
        out[...] = 0
        with cu.check(seed=seed, raises=False, arch=program.arch) as report:
            launch = launch or program.compile(a, out, bug)
            launch()
        yield report, np.array_equal(out, expected)


def test_every_kind_is_planted():
    assert {bug.kinds[0] for bug in BUGS.values()} == set(KINDS)


def test_no_name_hides_another():
    families = (*corpus.HOPPER_FAMILIES, corpus.blackwell)
    programs = [program for family in families for program in family.PROGRAMS]
    assert len(PROGRAMS) == len(programs)
    assert len(BUGS) == sum(len(program.bugs()) for program in programs)


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_found_at_its_lines(name):
    bug = BUGS[name]
    for report, _ in checked(bug.program, name):
        named = {
            place for each in report.findings if each.kind in bug.kinds for place in each.places
        }
        assert named >= set(bug.places), str(report)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_twin_is_right_and_has_no_finding(name):
    for report, is_right in checked(PROGRAMS[name]):
        assert not report.findings, str(report)
        assert report.complete
        assert is_right


def test_the_uses_of_one_misaligned_swizzled_buffer_are_one_finding():
    report, is_right = next(checked(BUGS["swizzle_misaligned"].program, "swizzle_misaligned"))
    (finding,) = report.findings
    assert len(finding.places) > 1  # the copy, and the WGMMA
    assert is_right
