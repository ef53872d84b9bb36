"""Print each text's log probability, and its bits per byte, character and word."""

import argparse

from fstlm.cli.texts import add_text_arguments, texts_and_model
from fstlm.corpus.tables import write_tsv
from fstlm.scoring import total


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser)
    parser.add_argument(
        "--prefix", action="store_true", help="leave out the probability that a text ends there"
    )
    parser.add_argument("--total", action="store_true", help="one row for all the texts together")


def run(arguments: argparse.Namespace) -> None:
    texts, lm = texts_and_model(arguments)
    table = lm.score(
        texts,
        end=not arguments.prefix,
        quality=arguments.quality,
        seeds=arguments.seeds,
        progress=True,
    )
    write_tsv(total(table) if arguments.total else table, arguments.output)
