"""What `parse` reads, and where its errors point."""

import pickle

import pytest

import cute_utils as cu
from cute_utils.layout.notation import ParseError, Reader

ROWS = cu.Layout((4, 8), (8, 1))
TILE = cu.ComposedLayout(cu.Swizzle(3, 4, 3), 0, cu.Layout((8, 64), (64, 1)))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(4,8):(8,1)", ROWS),
        ("(_4,_8):(_8,_1)", ROWS),
        ("Layout((4, 8), (8, 1))", ROWS),
        ("\ufeff ( 4 ,\r\n\t8\u00a0)\n:\n(8,1,)\n", ROWS),
        ("((4,), 8) : ((1,), 4)", cu.Layout(((4,), 8), ((1,), 4))),
        ("(4):(1)", cu.Layout((4,), (1,))),
        ("(_4,2):(_-1,\u22124)", cu.Layout((4, 2), (-1, -4))),
        ("():()", cu.Layout(())),
        ("(4,2):(_1@0,3@_0@1)", cu.Layout((4, 2), (cu.E(0), 3 * cu.E([1, 0])))),
        ("S<3,4,3> o 0 o (8,64):(64,1)", TILE),
        ("S<3,4,3>o0o(8,64):(64,1)", TILE),
        ("Sw<3,4,3> o _0 o (_8,_64):(_64,_1)", TILE),
        ("Swizzle(3, 4, 3) \u2218 (8, 64) : (64, 1)", TILE),
        ("Sw<3,5,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)", TILE),
        ("S<2,0,-2>", cu.Swizzle(2, 0, -2)),
        ("<2:1,8:1>", (cu.Layout(2), cu.Layout(8))),
        ("<<2:1>,_,None,4>", ((cu.Layout(2),), None, None, 4)),
        ("(_2:_1,(3,4))", (cu.Layout(2), (3, 4))),
        ("-7", -7),
    ],
)
def test_reads(text, value):
    assert cu.parse(text) == value


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("^", "the text ends"),
        ("(4,^?):(8,1)", "run time"),
        ("(4,8):(^?{div=8},1)", "run time"),
        ("^(4,8", "never closed"),
        ("(4,8):^((8,1)", "never closed"),
        ("(4,8^>:(8,1)", "Expected ')'"),
        ("(4,8):(8,1)^)", "closes nothing"),
        ("(4,8):(8,1,^2)", "does not match"),
        ("(4,8):^(8)", "does not match"),
        ("(4,(2,4)):(8,^1)", "does not match"),
        ("(4,8):(^(8,2),1)", "does not match"),
        ("4:^_", "does not match"),
        ("(4,^0):(8,1)", "at least 1"),
        ("^1@0:1", "at least 1"),
        ("(4 ^8):(8,1)", "Expected ','"),
        ("(4,^,8)", "Expected a number"),
        ("4^.5:1", "end of the text"),
        ("4:1^:2", "end of the text"),
        ("4:1\n^8:1", "line 2, column 1"),
        ("^\u0664:1", "Expected a number"),
        ("^S<3,4>", "takes 3 values"),
        ("^S<3,0,1>", "overlap"),
        ("^S<3,4,(3)>", "not a static integer"),
        ("S<3,4,3> o 0 o ^8", "Expected a layout"),
        ("^4 o 0 o 8:1", "inner is 4"),
        ("Sw<3,4,3> o smem_ptr[0^b](unset) o 8:1", "a pointer written"),
        ("^1@-1", "none negative"),
        ("^1" + "@0" * 5000, "1 to 64 indices"),
        ("^exit(1)", "not 'exit'"),
        ("_^_import__('os')", "end of the text"),
        ("^" + "9" * 5000, "digits"),
        ("(" * 64 + "^" + "(" * 5000, "nested"),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_points_at_the_character(marked, words):
    with pytest.raises(cu.LayoutError) as caught:
        cu.parse(marked.replace("^", ""))
    assert caught.value.position == marked.index("^")
    assert words in str(caught.value)
    assert len(str(caught.value)) < 400


def test_the_caret_stands_under_the_character_of_a_long_line():
    with pytest.raises(ParseError) as caught:
        cu.parse("(\n" + "12,\t" * 100 + "?" + ",3" * 100 + ")")
    _, line, caret = str(pickle.loads(pickle.dumps(caught.value))).splitlines()
    assert line[caret.index("^")] == "?"


def test_only_text_is_parsed():
    with pytest.raises(TypeError, match="not a string"):
        cu.parse(b"4:1")


def test_values_can_be_read_out_of_a_longer_text():
    reader = Reader("composition((4,8):(8,1), 8:4)", len("composition("))
    assert reader.value() == ROWS
    assert reader.take(",")
    assert reader.value() == cu.Layout(8, 4)
    assert reader.peek() == ")"
