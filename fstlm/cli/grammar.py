"""The options that choose grammars, and opening those grammars."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

from fstlm import Error, Transducer
from fstlm.automata.files import companions, split_rule
from fstlm.automata.transducer import core_of, transducer_of
from fstlm.cli.flags import flag
from fstlm.corpus.grammar_files import NAMES, SUFFIXES, is_built_in, open_grammar
from fstlm.corpus.tables import check_standard_output
from fstlm.strings import encode

Grammars: TypeAlias = Sequence[tuple[str, Transducer]]

_GRAMMAR_HELP = (
    f"a built-in grammar ({', '.join(NAMES)}), with any keywords as in translate:table=11,frame=2; "
    f"or a file ({', '.join(SUFFIXES)}), with FILE.far:RULE or FILE.att:2 for one of its machines"
)
OPTIONS = ("cheapest", "make_total", "marker", "whole_words")

# The library's messages suggest Python calls. These patterns replace them with options.
_FLAGS = {
    r"make it accept every input, .*\. Its labels were read by their symbol table; if they": (
        "it reads only the names in its symbol table. To apply it to any text, write it as "
        "FILE.att, with fstprint or Pynini's Fst.print, and give that with --make-total. If its "
        "labels"
    ),
    r"call \.cheapest\(\)(?: on (?:it first|it|the second))?": "add --cheapest",
    r"\.cheapest\(\)": "--cheapest",
    r"(?:with a wider alphabet, )?with Transducer\.make_total": (
        "with --make-total (and --whole-words, to match only those)"
    ),
    r"\bmake_total\(\)": "--make-total",
    r"(?<=leave out )whole_words": "--whole-words",
    r"use 'skip' or 'mark'": "use --make-total skip or --make-total mark",
    r"\btoken_type='(\w+)'": r"--token-type \1",
}


def with_flags(message: str) -> str:
    for python, typed in _FLAGS.items():
        message = re.sub(python, typed, message)
    return message


def _add_grammar_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "how each grammar is read",
        "To follow a model, a grammar must give every text exactly one output. These options "
        "apply to each grammar separately, with --cheapest before --make-total. Those two leave a "
        "built-in grammar unchanged if it already has that property.",
    )
    group.add_argument(
        "--token-type",
        choices=["byte", "utf8"],
        help="whether the labels in .fst and .far files are bytes or Unicode code points "
        "(default: use their symbol tables, or else byte)",
    )
    group.add_argument(
        "--cheapest",
        action="store_true",
        help="if an input has several outputs, take the one with the least weight",
    )
    group.add_argument(
        "--make-total",
        nargs="?",
        const="copy",
        choices=["copy", "skip", "mark"],
        help="apply a partial grammar wherever it matches, and copy, delete (skip) or mark the "
        "text between the matches (default if no value follows: copy)",
    )
    group.add_argument(
        "--marker",
        metavar="TEXT",
        help="what --make-total mark writes for unmatched text (default: ?)",
    )
    group.add_argument(
        "--whole-words",
        action="store_true",
        help="with --make-total, match only whole words, so that a rule for 'the' leaves 'then' "
        "unchanged",
    )


def add_grammar_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--grammar`, for a command that applies any number of grammars to a model."""
    parser.add_argument(
        "--grammar",
        metavar="NAME_OR_FILE",
        action="append",
        default=[],
        help=f"{_GRAMMAR_HELP}. Repeat it to apply several in order (default: none)",
    )
    _add_grammar_settings(parser)


def grammar_files(names: Sequence[str]) -> list[str]:
    paths = [split_rule(name)[0] for name in names if not is_built_in(name)]
    return [file for path in paths for file in (path, *companions(path))]


def grammar_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns only the options that are given, so that a journal without their keys matches."""
    values = {name: getattr(arguments, name) for name in OPTIONS}
    return {name: value for name, value in values.items() if value not in (None, False)}


def chosen_grammars(arguments: argparse.Namespace) -> Grammars:
    _check(arguments, arguments.grammar)
    return [(name, _open(name, arguments)) for name in arguments.grammar]


def add_grammar_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of a command that examines one grammar."""
    parser.add_argument("grammar", metavar="GRAMMAR", help=_GRAMMAR_HELP)
    _add_grammar_settings(parser)
    parser.add_argument(
        "--alphabet",
        metavar="CHARACTERS",
        help="the characters that inputs are made of, or named symbols separated by spaces "
        "(default: every byte, or the grammar's table of input symbols)",
    )


def chosen_grammar(arguments: argparse.Namespace) -> Transducer:
    _check(arguments, [arguments.grammar])
    return _open(arguments.grammar, arguments, arguments.alphabet)


def _check(arguments: argparse.Namespace, names: Sequence[str]) -> None:
    if getattr(arguments, "output", None) is None or sys.stdout is not None:
        check_standard_output(grammar_files(names))
    if not names and (given := grammar_settings(arguments)):
        raise Error(f"{flag(next(iter(given)))} is for a grammar; add --grammar")
    if arguments.marker is not None and arguments.make_total != "mark":
        raise Error("--marker needs --make-total mark")
    if arguments.whole_words and arguments.make_total is None:
        raise Error("--whole-words needs --make-total")


def _open(name: str, arguments: argparse.Namespace, alphabet: str | None = None) -> Transducer:
    f = open_grammar(name, arguments.token_type)
    is_total_function = core_of(f).proven
    try:
        if alphabet is not None:
            f = transducer_of(core_of(f).over(alphabet))
        if arguments.cheapest and not is_total_function:
            f = f.cheapest()
        if arguments.make_total is not None and not is_total_function:
            how, marker = arguments.make_total, arguments.marker
            f = f.make_total(how, marker, whole_words=arguments.whole_words)
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    return f


def emit(line: str) -> None:
    """Prints a line in UTF-8, whatever the locale."""
    sys.stdout.buffer.write(encode(line + "\n"))
    sys.stdout.buffer.flush()
