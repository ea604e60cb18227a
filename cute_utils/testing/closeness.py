"""An assertion on two arrays whose message is `cu.diff`'s report."""

from cute_utils.testing.deadlines import outside_the_deadline


def assert_close(got: object, expected: object, rtol: float = 0.0, atol: float = 0.0) -> None:
    """Assert that `|got - expected| <= atol + rtol * |expected|` everywhere, or that both are nan.

    Args:
        got: Whatever `cu.diff` takes: a log's tile, a NumPy array, a tensor on a GPU.
        expected: The same, with the right values.
        rtol: The tolerance relative to the expected value.
        atol: The absolute tolerance.

    Raises:
        AssertionError: Some elements differ. The message says which, and what they have in common.
        ValueError: The shapes differ, every element is masked, or a tolerance is negative.
        LogError: No element differs, but a log's tile lacks parts, or its threads disagree.
        TypeError: One of them does not hold real numbers.

    >>> cu.testing.assert_close([1.0, 2.5], [1.0, 2.0], atol=0.1)
    Traceback (most recent call last):
    AssertionError: 1 of 2 elements differ (rtol=0, atol=0.1)
      first: (1) is 2.5, expected 2.0
      worst: (1) is 2.5, expected 2.0
    """
    __tracebackhide__ = True
    with outside_the_deadline():
        from cute_utils.log.diffs import diff  # It loads NumPy and ml_dtypes.

        result = diff(got, expected, rtol, atol)
    if result:
        raise AssertionError(str(result))
