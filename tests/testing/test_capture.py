import cutlass
import pytest

import cute_utils as cu
from tests.harness import run_host


def say(n):
    cu.printf("{}", n, prefix=False)


def test_python_and_compiled_output_keep_their_order_and_blocks_nest():
    with cu.testing.capture_output() as outer:
        print("a")
        run_host(say, cutlass.Int32(1))
        with cu.testing.capture_output() as inner:
            run_host(say, cutlass.Int32(2))
        print("×")
    assert (outer.lines, str(inner)) == (["a", "1", "×"], "2")


def test_output_is_kept_and_restored_after_an_exception(capfd):
    with pytest.raises(KeyError), cu.testing.capture_output() as output:
        print("kept")
        raise KeyError
    run_host(say, cutlass.Int32(3))
    assert (output.text, capfd.readouterr().out) == ("kept\n", "3\n")
