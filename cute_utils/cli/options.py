"""The commands' arguments and help."""

import re
import textwrap
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any, NoReturn

from cute_utils.cli import commands
from cute_utils.cli.expressions import FUNCTIONS

PROGRAM = "cute-utils"
_EXAMPLES = {
    "show": ['"(4,8):(8,1)"', '"S<3,3,3> o 0 o (8,64):(64,1)" --by bank --bits 16'],
    "draw": ['"(4,8):(8,1)" -o layout.svg', '"(32,2):(2,1)" --tile-shape 8,8 -o owners.png'],
    "eval": ['"composition((4,8):(8,1), 8:4)"', '"size(zipped_divide((8,12):(12,1), (2,4)), [1])"'],
    "explain": ['"logical_divide((4,6):(10,1), 2:2)"'],
    "owners": ['"((4,8),(2,2)):((32,1),(16,8))" 16,8 --element 9,3 --thread 5'],
    "banks": [
        '"(32,8):(64,1)" --bits 16',
        '"(32,8):(1,32)" --bits 16 --tile "(32,64):(64,1)" --op store',
    ],
    "coalescing": ['"(32,4):(4,1)" --bits 32'],
    "log": ["run.npz", "rank0.npz rank1.npz --tag pipe --warp 0-3 --order time"],
}
_LAYOUT = "a layout or an expression, in quotes; - reads it from standard input"
_MOST_INDICES = 1 << 24


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            message += " (a layout with spaces in it needs quotes)"
        self.exit(2, f"{PROGRAM}: error: {message}. See '{self.prog} --help'.\n")


def _integers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\(?\s*\d+(\s*[,x×]\s*\d+)*\s*\)?", text.strip()):
        raise ArgumentTypeError(f"{text!r} is not a list of numbers such as 64,16")
    return tuple(map(int, re.findall(r"\d+", text)))


def _indices(text: str) -> list[int]:
    indices: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        if not span or not 0 <= int(span[2] or span[1]) - int(span[1]) < _MOST_INDICES:
            raise ArgumentTypeError(f"{text!r} is not a list of indices such as 0,4-7")
        indices += range(int(span[1]), int(span[2] or span[1]) + 1)
    return indices


def _block(text: str) -> Any:
    return _integers(text) if text.strip().startswith("(") else _indices(text)


def _examples(names: list[str], most: int | None = None) -> str:
    lines = [f"  {PROGRAM} {name} {text}" for name in names for text in _EXAMPLES[name][:most]]
    return "\n".join(["examples:", *lines])


def _add_bits(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--bits",
        "--element-bits",
        dest="element_bits",
        type=int,
        required=required,
        metavar="N",
        help="the width of an element",
    )


def _add_view(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("layout", help=_LAYOUT)
    add("--by", choices=("offset", "thread", "warp", "bank"), help="what the colours stand for")
    _add_bits(parser, required=False)
    add("--tile-shape", type=_integers, metavar="M,N", help="show who owns each element of a tile")
    add("--origin", type=_integers, metavar="ROW,COL", help="where the window starts")
    add("--max-rows", type=int, metavar="N", help="the height of the window")
    add("--max-cols", type=int, metavar="N", help="the width of the window")


def _add_access(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("access", help=f"from (thread, value) to an offset: {_LAYOUT}")
    _add_bits(parser, required=True)
    add("--vector-bits", type=int, metavar="N", help="bits in one access (default: the most)")
    add("--tile", metavar="LAYOUT", help="the layout in memory, if access gives indices into it")


def make_parser() -> ArgumentParser:
    """A parser whose result has `run`, the function of the chosen command."""
    parser = _Parser(
        prog=PROGRAM,
        description="Look at CuTe layouts, work out their algebra, and read saved record logs.",
        epilog=_examples(list(_EXAMPLES), 1),
        formatter_class=RawDescriptionHelpFormatter,
    )
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[Namespace], str], summary: str) -> ArgumentParser:
        subparser = choices.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_examples([name]),
            formatter_class=RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(run=run)
        return subparser

    show = command("show", commands.show, "print a layout's offsets as a grid")
    _add_view(show)
    when = ("auto", "always", "never")
    show.add_argument("--color", choices=when, default="auto", help="default: on a terminal")

    draw = command("draw", commands.draw, "save a picture of a layout")
    _add_view(draw)
    draw.add_argument("-o", "--output", required=True, help="an .svg, .png or .pdf file")

    calculate = command("eval", commands.calculate, "work out an expression of the algebra")
    calculate.add_argument("expression", help=_LAYOUT)
    names = textwrap.indent(textwrap.fill(" ".join(sorted(FUNCTIONS)), 78), "  ")
    calculate.epilog = f"{calculate.epilog}\n\nfunctions:\n{names}"

    explain = command("explain", commands.explain, "show the steps of an operation")
    explain.add_argument("expression", help="a composition, a complement, a divide or a product")

    add = command("owners", commands.owners, "say which thread holds which element").add_argument
    add("layout", help=f"from (thread, value) to an index in the tile: {_LAYOUT}")
    add("tile_shape", type=_integers, metavar="M,N", help="the shape of the tile")
    add("--element", type=_integers, metavar="M,N", help="name this element's owners")
    add("--thread", type=int, metavar="T", help="list this thread's elements")

    banks = command("banks", commands.banks, "count bank conflicts, and suggest a swizzle")
    _add_access(banks)
    ops = ("load", "store", "ldmatrix", "stmatrix")
    banks.add_argument("--op", choices=ops, help="default: load")
    banks.add_argument("--matrices", type=int, choices=(1, 2, 4), help="default: 4")

    sectors = command("coalescing", commands.coalescing, "count sectors of global memory")
    _add_access(sectors)
    sectors.add_argument("--start", type=int, metavar="N", help="elements past a cache line")

    add = command("log", commands.log, "print saved record logs").add_argument
    add("files", nargs="+", metavar="FILE", help="what Log.save wrote: a file for each rank")
    add("--order", choices=("thread", "time"), default="thread", help="within each rank")
    add("--tag", help="only the calls with this tag")
    add("--site", metavar="FILE:LINE", help="only the calls on this line")
    add("--block", type=_block, help='only these blocks: 0,4-7, or a coordinate "(1,2)"')
    add("--warp", type=_indices, help="only these warps: 0,4-7")
    add("--thread", type=_indices, help="only these threads: 0,128-255")
    add("--tile", metavar="NAME", help="print the whole of the tile that was shown as NAME")
    return parser
