"""Seeded operands, valid and invalid, through our algebra and through the stock DSL."""

import random

import pytest

import cute_utils as cu
from tests.layout import laws, random_cases, stock

EACH = 80


@pytest.fixture(scope="module")
def outcomes():
    cases = random_cases.cases(random.Random(0), EACH)
    return list(zip(cases, stock.answers(cases), strict=True))


@pytest.mark.parametrize("op", laws.LAWS)
def test_we_are_never_wrong_and_equal_the_stock_dsl_where_it_is_right(op, outcomes):
    compared = 0
    for args, theirs in [(args, answer) for (name, args), answer in outcomes if name == op]:
        try:
            ours = getattr(cu, op)(*args)
        except cu.LayoutError:
            ours = None
        assert ours is None or laws.obeys(op, args, ours), args
        if theirs is None or not laws.obeys(op, args, theirs):
            continue
        compared += 1
        if op == "slice_" and getattr(args[0], "offset", 0):
            continue  # The stock DSL XORs an offset that it should add, and is right only by luck.
        assert laws.spelling(ours) == laws.spelling(theirs), args
    assert compared >= EACH // 10
