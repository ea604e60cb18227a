"""Seeded operands for each operation, valid and invalid alike, small enough to enumerate."""

from math import prod

import cute_utils as cu
from tests.layout.laws import LAWS, count, leaves, modes

EXTENTS = [1, 2, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8, 8, 12, 16]
STRIDES = [0, 0, 1, 1, 1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 10, 12, 16, 17, 24, 32, 48, 64]


def shape(rng, most, depth=2):
    def nest(depth):
        if rng.random() < (0.2 if depth == 2 else 0.7) or not depth:
            return rng.choice(EXTENTS)
        return tuple(nest(depth - 1) for _ in range(rng.choice([1, 2, 2, 2, 3])))

    while prod(leaves(found := nest(depth))) > most:
        pass
    return found


def layout(rng, most=256, *, negative=False, basis=False):
    """Compact in some order, perhaps with holes, padding or broadcasts; or with any strides."""
    extents = leaves(nesting := shape(rng, most))
    kind = rng.choice(["compact", "compact", "holes", "holes", "padded", "any", "any"])
    axes = [rng.choice([(0,), (1,), (1,), (2, 0), (2, 1)]) if basis else () for _ in extents]
    strides, ends = [0] * len(extents), dict.fromkeys(axes, 1)
    for index in rng.sample(range(len(extents)), len(extents)):
        step = ends[axes[index]]
        if kind == "any":
            step = rng.choice(STRIDES) * (-1 if negative and rng.random() < 0.3 else 1)
        elif kind != "compact" and rng.random() < 0.15:
            continue
        elif kind != "compact":
            step = (
                step * rng.choice([1, 1, 2, 3, 4]) if kind == "holes" else step + rng.randrange(3)
            )
        ends[axes[index]] = max(step * extents[index], 1)
        strides[index] = cu.ScaledBasis(step, axes[index]) if basis and step else step
    return cu.Layout(nesting, cu.unflatten(strides, nesting))


def swizzled(rng, outer):
    bits = rng.randint(1, 3)
    swizzle = cu.Swizzle(bits, rng.randint(0, 3), rng.randint(bits, 4) * rng.choice([1, 1, 1, -1]))
    return cu.ComposedLayout(swizzle, rng.choice([0, 0, 0, 0, 8, 5]), outer)


def subject(rng, most=256, basis=0.12):
    plain = layout(rng, most, negative=rng.random() < 0.2, basis=(basis := rng.random() < basis))
    return swizzled(rng, plain) if not basis and rng.random() < 0.1 else plain


def tiler(rng, target, most, depth=0):
    if depth < 2 and rng.random() < (0.1 if depth else 0.4):
        parts = modes(target.outer if isinstance(target, cu.ComposedLayout) else target)
        return tuple(tiler(rng, m, 12, depth + 1) for m in parts[: rng.randint(1, 3)])
    if depth and rng.random() < 0.4:
        return rng.choice(EXTENTS)
    return layout(rng, most, negative=rng.random() < 0.1)


def slicer(rng, nesting, top=True):
    if isinstance(nesting, tuple) and (top or rng.random() < 0.6):
        return tuple(slicer(rng, mode, False) for mode in nesting)
    return None if rng.random() < 0.5 else rng.randrange(prod(leaves(nesting)))


def operands(rng, op):
    if op == "composition" or op.endswith("_divide"):
        a = subject(rng)
        if rng.random() < 0.05:
            a = cu.make_layout((layout(rng, 8), layout(rng, 8), cu.Layout((4, 6), (3, 100))))
            return a, layout(rng, 24, basis=True)
        return a, tiler(rng, a, 48)
    if op in ("blocked_product", "raked_product"):
        return subject(rng, 32, 0), layout(rng, 16)
    if op.endswith("_product"):
        return (a := subject(rng, 32, 0)), tiler(rng, a, 16)
    if op == "tile_to_shape":
        atom = subject(rng, 16, 0)
        rank = cu.rank(atom) + rng.randint(0, 1)
        order = rng.sample(range(rank), rank) if rng.random() < 0.9 else [0] * rank
        return atom, tuple(shape(rng, 12, 1) for _ in range(rank)), tuple(order)
    if op == "complement":
        basis = rng.random() < 0.1
        a = layout(rng, 4 if basis else 48, negative=rng.random() < 0.1, basis=basis)
        if basis:
            return a, shape(rng, 8)
        return a, rng.choice([rng.randint(1, 400), count(a) * 4, shape(rng, 256)])
    if op == "recast_layout":
        widths = [4, 8, 8, 16, 16, 32, 32, 64, 128, 6]
        a = layout(rng, negative=rng.random() < 0.2)
        return rng.choice(widths), rng.choice(widths), swizzled(rng, a) if rng.random() < 0.3 else a
    if op == "make_ordered_layout":
        nesting = shape(rng, 256)
        profile = slicer(rng, nesting)
        return nesting, cu.transform_leaf(lambda _: rng.randint(-1, 9), profile)
    if op == "make_layout_tv":
        return layout(rng, 32), layout(rng, 16)
    if op == "max_common_layout":
        a = layout(rng)
        return a, rng.choice([layout(rng), cu.Layout(a.shape), a])
    if op == "slice_":
        a = layout(rng, 512)
        return swizzled(rng, a) if rng.random() < 0.7 else a, slicer(rng, a.shape)
    if op in ("right_inverse", "left_inverse"):
        return (layout(rng, negative=rng.random() < 0.1, basis=rng.random() < 0.1),)
    return (layout(rng, negative=True) if op == "cosize" else subject(rng),)


def cases(rng, each, ops=LAWS):
    """`each` pairs of an operation's name and its operands, for each operation."""
    return [(op, operands(rng, op)) for op in ops for _ in range(each)]
