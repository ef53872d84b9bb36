"""What the commands share about grammars."""

import argparse
import sys
from collections.abc import Sequence
from typing import TypeAlias

from fstlm import Transducer
from fstlm.automata.transducer import core_of, transducer_of
from fstlm.corpus.grammar_files import NAMES, is_built_in, open_grammar, split_rule
from fstlm.corpus.tables import check_standard_output
from fstlm.strings import encode

Grammars: TypeAlias = Sequence[tuple[str, Transducer]]

GRAMMAR_HELP = f"{', '.join(NAMES)}, FILE.fst, FILE.far, FILE.far:RULE, FILE.json or FILE.tsv"


def add_token_type(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--token-type",
        choices=["byte", "utf8"],
        help="what the labels in grammar files mean (default: their symbol tables, or else byte)",
    )


def add_grammar_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--grammar",
        metavar="NAME_OR_FILE",
        action="append",
        default=[],
        help=f"{GRAMMAR_HELP}; several apply in order",
    )
    add_token_type(parser)


def grammar_files(names: Sequence[str]) -> list[str]:
    return [split_rule(name)[0] for name in names if not is_built_in(name)]


def chosen_grammars(arguments: argparse.Namespace) -> Grammars:
    check_standard_output(grammar_files(arguments.grammar))
    return [(name, open_grammar(name, arguments.token_type)) for name in arguments.grammar]


def add_grammar_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grammar", metavar="GRAMMAR", help=GRAMMAR_HELP)
    add_token_type(parser)
    parser.add_argument(
        "--alphabet",
        metavar="CHARACTERS",
        help="what inputs are made of (default: every byte, or the input's symbol table)",
    )


def chosen_grammar(arguments: argparse.Namespace) -> Transducer:
    check_standard_output(grammar_files([arguments.grammar]))
    f = open_grammar(arguments.grammar, arguments.token_type)
    if arguments.alphabet is None:
        return f
    return transducer_of(core_of(f).over(arguments.alphabet))


def emit(line: str) -> None:
    """Prints in UTF-8, whatever the locale."""
    sys.stdout.buffer.write(encode(line + "\n"))
    sys.stdout.buffer.flush()
