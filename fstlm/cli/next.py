"""Print the likeliest words after a text, with their probabilities."""

import argparse

from fstlm.cli.grammar import add_grammar_option, chosen_grammars
from fstlm.cli.model import add_model_arguments, check_settings, chosen_model
from fstlm.corpus.tables import write_frame
from fstlm.errors import Error, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="raw text, whose last word is complete")
    parser.add_argument(
        "--top", metavar="N", type=int, default=10, help="how many words (default: %(default)s)"
    )
    add_grammar_option(parser)
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    check_settings(arguments)
    whole_number("--top", arguments.top, least=1)
    if arguments.seed is not None:
        raise Error("the search for next words draws nothing at random; drop --seed")
    named = chosen_grammars(arguments)
    table = chosen_model(arguments, named).next_words(arguments.text, arguments.top, raw=True)
    # Six decimals would show a rare word's probability as zero.
    write_frame(table.assign(probability=table.probability.map("{:.6g}".format)), None)
