"""List the quotient and the remainder of the inputs whose output starts with a target.

An input is in the quotient if its output starts with TARGET whatever follows it, and no shorter
prefix of it has that property. The remainder holds the other inputs whose output starts with
TARGET, except those that extend a string of the quotient.

For each set, it prints whether that is empty, finite or infinite, and its shortest strings. If the
automaton grows too large, it stops with an error; a smaller --alphabet helps.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import fstlm
from fstlm.automata.budget import NEEDLESS
from fstlm.automata.transducer import core_of
from fstlm.cli.grammar import add_grammar_arguments, chosen_grammar, emit, grammar_files
from fstlm.corpus.tables import check_destination
from fstlm.errors import whole_number
from fstlm.storage import replace_file
from fstlm.strings import Output, Unit, quote

_MAX_LISTED = 1_000_000
_SOURCE, _RENDERED = (".dot", ".gv"), (".svg", ".png", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_grammar_arguments(parser)
    parser.add_argument(
        "target", metavar="TARGET", help="the start of an output; separate named symbols by spaces"
    )
    parser.add_argument(
        "--top",
        metavar="N",
        type=int,
        default=10,
        help="how many strings of each set to list (default: %(default)s)",
    )
    parser.add_argument(
        "--draw",
        metavar="FILE",
        help="also draw the automaton into this file, which needs Pynini. It may be .dot or .gv, "
        "or with Graphviz's dot program .svg, .png or .pdf",
    )


def run(arguments: argparse.Namespace) -> None:
    count = whole_number("--top", arguments.top, least=0)
    if count > _MAX_LISTED:
        raise fstlm.Error(f"--top={count} is above the limit of {_MAX_LISTED:,}")
    if arguments.draw is not None:
        if Path(arguments.draw).suffix.lower() not in _SOURCE + _RENDERED:
            raise fstlm.Error(f"--draw takes a name that ends in {', '.join(_SOURCE + _RENDERED)}")
        check_destination(arguments.draw, grammar_files([arguments.grammar]))
    f = chosen_grammar(arguments)
    unit = core_of(f).input_unit
    try:
        cover = f.precover(arguments.target)
        _list("quotient", cover.quotient_strings(), cover.quotient_is_finite(), count, unit)
        _list("remainder", cover.remainder_strings(), cover.remainder_is_finite(), count, unit)
    except fstlm.LimitError as error:
        reason = str(error).removesuffix(f"; {NEEDLESS}")
        raise fstlm.LimitError(
            f"{reason}; fewer characters in --alphabet make it smaller"
        ) from None
    if arguments.draw is not None:
        replace_file(arguments.draw, _render(cover, Path(arguments.draw).suffix.lower()))


def _list(name: str, strings: Iterator[Output], finite: bool, count: int, unit: Unit) -> None:
    first = list(islice(strings, count + 1))
    emit(f"{name}: {'empty' if not first else 'finite' if finite else 'infinite'}")
    for string in first[:count]:
        emit(f"  {quote(string, unit)}")
    if len(first) > count:
        emit("  ...")


def _render(cover: fstlm.Precover, suffix: str) -> bytes:
    import graphviz

    picture = cover.draw()
    try:
        return picture.source.encode() if suffix in _SOURCE else bytes(picture.pipe(suffix[1:]))
    except (graphviz.ExecutableNotFound, graphviz.CalledProcessError):
        raise fstlm.Error(
            f"drawing {suffix} needs a working Graphviz `dot` program; install Graphviz, or draw "
            "to a .dot file"
        ) from None
