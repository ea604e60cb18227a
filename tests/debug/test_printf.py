import re

import cutlass
import cutlass.cute as cute
import ml_dtypes
import numpy as np
import pytest

import cute_utils as cu
from tests.debug.cases import CASES
from tests.harness import lines_of, printed, run_host, run_script, without_prefix


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_on_the_host(case):
    case(run_host)


def plain(fmt, *args):
    return printed(cu.printf, fmt, *args, prefix=False)


def test_the_prefix_names_the_line(tmp_path):
    result = run_script(
        tmp_path,
        """
        @cute.jit
        def f(k: cutlass.Int32):
            cu.printf("k={}", k)
        print("first")
        f(3)
        cu.printf("plain")
        """,
    )
    assert result.stdout == "first\nscript.py:5 [host] k=3\nscript.py:8 [host] plain\n"


@pytest.mark.parametrize(
    ("fmt", "args", "text"),
    [
        ("{} {} {}", (True, 1e-8, 2**70), f"1 1e-08 {2**70}"),
        ("{1}{0}{1}", ("a", "b"), "bab"),
        ("{!r:>5}|%5s|%-3s|{:.2}", ("a", "b", "c", "def"), "  'a'|    b|c  |de"),
        ("50% done: {}", (1,), "50% done: 1"),
        ("% d", (1,), " 1"),
        ("100% {{}} %% {a=%d}", (2,), "100% {} % {a=2}"),
        ("{:^8.1%}|{:,}", (0.5, 12345), " 50.0%  |12,345"),
        ("%x {} {}", (np.int8(-1), np.float16(0.1), ml_dtypes.int4(-3)), "ff 0.0999756 -3"),
        ("{} {}", (cutlass.Float16(0.1), cutlass.Uint8(200)), "0.0999756 200"),
        ("{:02d}", ((1, [2, 3]),), "(01,[02,03])"),
        ("{} {}", (cutlass.Float16, cutlass.AddressSpace.smem), "Float16 smem"),
    ],
)
def test_plain_python(fmt, args, text):
    assert plain(fmt, *args) == [text]


def test_each_line_of_a_format_has_the_prefix():
    assert lines_of(lambda n: cu.printf("a={}\nb\n", n), cutlass.Int32(1)) == ["a=1", "b"]


def test_a_pointer_gives_its_address_and_type():
    a = np.zeros(8, np.float32)
    lines = lines_of(lambda t: cu.printf("{} %p", t.iterator, t.iterator + 2), a)
    assert lines == [f"{a.ctypes.data:#x} (Float32, generic, align 16) {a.ctypes.data + 8:#x}"]


def test_an_f_string_keeps_its_values_and_its_text():
    name = "100%d {x} %s"

    @cute.jit
    def f(n: cutlass.Int32, x: cutlass.Float32):
        cu.printf(f"{(n, x)} {name}{n:04d}{name} {x} 5%d {{a}} {x:.1e}")
        cu.printf(f"only {name}")

    assert without_prefix(printed(f, 3, 1e-8)) == [
        f"(3,1e-08) {name}0003{name} 1e-08 5%d {{a}} 1.0e-08",
        f"only {name}",
    ]


def test_an_f_string_in_plain_python_stays_text():
    name = "{} %d"
    with cu.testing.capture_output() as output:
        cu.printf(f"{name} 5%d", prefix=False)
        cu.printf(f"{name}={{}}", 3, prefix=False)
    assert output.lines == ["{} %d 5%d", "{} %d=3"]


def test_a_value_that_python_turned_into_a_question_mark_is_refused():
    def direct(n):
        cu.printf(f"n={n}")

    def through_a_variable(n):
        text = f"n={n}"
        cu.printf(text)

    for body in (direct, through_a_variable):
        with pytest.raises(cu.FormatError, match="Pass the value as an argument"):
            run_host(body, cutlass.Int32(1))
    question = "ready?"

    def questions():
        cu.printf(question)
        cu.printf(f"{question} ?")

    assert lines_of(questions) == ["ready?", "ready? ?"]


@pytest.mark.parametrize(
    ("fmt", "cause"),
    [
        ("{}", "takes 1 value, and 2 were given"),
        ("%d %f %d", "takes 3 values"),
        ("{} %d", r"%d cannot write x \(Float32\): it is for integers"),
        ("{:.2d} {}", "Precision not allowed"),
        ("{} {:^9}", "run-time float"),
        ("{n} {x}", "names a value"),
        ("{:zz} {}", "not a format spec"),
        ("{0} {}", "mixes numbered"),
        ("{1} {1}", "leaves out value 0"),
        ("{:99999} {}", "at most 256"),
    ],
)
def test_a_format_that_does_not_fit_is_an_error_at_the_users_line(fmt, cause):
    def body(n, x):
        cu.printf(fmt, n, x, tag="off_by_default")

    with pytest.raises(cu.FormatError, match=cause) as error:
        run_host(body, cutlass.Int32(1), cutlass.Float32(1))
    assert re.match(
        rf"test_printf.py:{body.__code__.co_firstlineno + 1}: printf: ", str(error.value)
    )


def test_wrong_kinds_of_argument():
    with pytest.raises(cu.FormatError, match="is for a number"):
        cu.printf("%d", "text")
    with pytest.raises(TypeError, match="format must be a string"):
        cu.printf(3)
    with pytest.raises(TypeError, match=r"dict cannot be printed.*tuples, lists"):
        cu.printf("{}", {})
    with pytest.raises(TypeError, match="goes in when="):
        cu.printf("x", where=True)
    with pytest.raises(TypeError, match="one Boolean"):
        cu.printf("x", when=(1, 2))
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested more than"):
        cu.printf("{}", endless)


def test_when_and_where_on_the_host():
    @cute.jit
    def f(n: cutlass.Int32, chosen):
        for i in range(n):
            cu.printf("{}", i, when=i % 2 == 1, where=chosen)
            cu.printf("never", where=cu.warp(1))
            cu.printf("never", when=False)

    assert without_prefix(printed(f, 5, cu.block(0) & cu.per_block)) == ["1", "3"]


def test_beside_the_stock_printf():
    def body(n):
        cute.printf("stock {}", n)
        cu.printf("ours {}", n, prefix=False)

    assert printed(run_host, body, cutlass.Int32(2)) == ["stock 2", "ours 2"]
