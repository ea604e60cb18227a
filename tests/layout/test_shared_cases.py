"""The recorded answers of the stock DSL, and the inputs that have no correct answer."""

import json
from pathlib import Path

import pytest

import cute_utils as cu
from cute_utils import layout
from tests.layout.laws import spelling

CASES = Path(__file__).parents[3] / "shared" / "cases"
OURS = set(layout.__all__)

pytestmark = pytest.mark.skipif(not CASES.exists(), reason="the recorded cases are not here")


def cases(name):
    lines = (CASES / name).read_text().splitlines()
    found = [case for case in map(json.loads, lines) if case["op"] in OURS]
    assert found
    return found


def call(case):
    return getattr(cu, case["op"])(*map(cu.parse, case["args"]))


def test_every_recorded_answer_matches():
    for case in cases("oracle.jsonl"):
        assert spelling(call(case)) == spelling(cu.parse(case["expect"])), case


def test_every_input_without_an_answer_is_refused_by_name():
    for case in cases("refusals.jsonl"):
        with pytest.raises(cu.LayoutError, match=rf"^{case['op']}\(.* is not a layout"):
            call(case)
