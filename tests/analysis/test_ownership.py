"""Owners of a tile, and the (M, N) view of an accumulator, from static layouts."""

import pytest

import cute_utils as cu


def test_each_kind_of_fault_is_reported():
    ownership = cu.owners(cu.parse("(3,(2,2)):(2,(2,0))"), (3, 2))
    assert ownership.unowned == [(0, 1), (1, 0), (2, 1)]
    assert ownership.shared == [(1, 1), (2, 0)]
    assert ownership.repeated == [(0, 0), (1, 1), (2, 0)]
    assert ownership.outside == [(2, 1), (2, 3)]
    assert ownership.thread.tolist() == [[0, -1], [-1, 1], [0, -1]]
    assert ownership[1, 0] == [] and not ownership.one_to_one
    assert str(ownership).splitlines()[-1] == "2 values outside the tile: T2V1, T2V3"


def test_a_negative_index_is_outside_and_does_not_wrap():
    ownership = cu.owners(cu.Layout(3, -1), (2, 2))
    assert ownership.outside == [(1, 0), (2, 0)] and ownership.count.sum() == 1


def test_coordinates_are_checked_mode_by_mode():
    ownership = cu.owners(cu.parse("(3,2):(1@0,1@1)"), (2, 4))
    assert ownership.outside == [(2, 0), (2, 1)] and ownership[1, 1] == [(1, 1)]
    assert cu.owners(cu.parse("2:1@0"), (2, 2)).unowned == [(0, 1), (1, 1)]


def test_make_layout_tv_gives_each_thread_its_own_block():
    tile, tv = cu.make_layout_tv(cu.Layout((4, 8), (8, 1)), cu.Layout((2, 4), (4, 1)))
    ownership = cu.owners(tv, tile)
    assert ownership.one_to_one
    assert ownership.elements(9) == [(m, n) for m in (2, 3) for n in (4, 5, 6, 7)]


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: cu.owners(cu.Layout(4)), TypeError, "tile_shape is needed"),
        (lambda: cu.owners(cu.Layout(4), (0, 2)), ValueError, "at least 1"),
        (lambda: cu.owners(cu.Layout(4), ()), ValueError, "no modes"),
        (lambda: cu.owners(cu.Layout(4), (2**20, 2**20)), ValueError, "one block's tile"),
        (lambda: cu.owners((4, 2), (4, 2)), TypeError, "not a layout"),
        (lambda: cu.owners(cu.parse("4:1@2"), (4, 2)), cu.LayoutError, "coordinates like"),
        (lambda: cu.owners(cu.Layout(4), (2, 2))[2, 0], IndexError, r"\(2,0\) is not in"),
        (lambda: cu.owners(cu.Layout(4), (2, 2))[3], IndexError, "not in a tile"),
        (lambda: cu.owners(cu.Layout(4), (2, 2)).elements(-1), IndexError, "no thread -1"),
        (lambda: cu.accumulator_mn(cu.Layout((8, 2, 2))), cu.LayoutError, "not an accumulator"),
        (lambda: cu.accumulator_mn(cu.Layout(((2, 4, 2), 1, 1))), cu.LayoutError, "not an acc"),
        (lambda: cu.accumulator_mn((2, 2)), TypeError, "a tensor or a layout"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_accumulator_mn_sorts_a_fragments_coordinates_into_rows_and_columns():
    coords = cu.parse("((2,2,3),2,2,5):((1@1,8@0,8@1),64@0,24@1,1@2)")
    view = cu.accumulator_mn(coords).offsets()
    assert view.shape == (4, 12, 5, 3)
    assert (view[..., 0].T == [0, 8, 64, 72]).all()
    assert (view[:, :, 0, 1] == [n + pair for n in range(0, 48, 8) for pair in (0, 1)]).all()
