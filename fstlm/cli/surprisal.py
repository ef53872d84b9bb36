"""Print each word's surprisal in bits, as a table."""

import argparse

from fstlm.cli.texts import add_text_arguments, texts_and_model
from fstlm.corpus.tables import write_tsv


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser)
    parser.add_argument(
        "--rows",
        choices=["words", "units"],
        help="the words as typed, or the grammar's units (default: units after treebank)",
    )


def run(arguments: argparse.Namespace) -> None:
    texts, lm = texts_and_model(arguments)
    table = lm.surprisal(
        texts, rows=arguments.rows, quality=arguments.quality, seeds=arguments.seeds, progress=True
    )
    write_tsv(table, arguments.output)
