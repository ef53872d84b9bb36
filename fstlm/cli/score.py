"""Print each text's log probability, and its bits per byte, character and word."""

import argparse

from fstlm.cli.grammar import chosen_grammars
from fstlm.cli.model import check_settings, chosen_model
from fstlm.cli.outputs import check_output
from fstlm.cli.texts import add_text_arguments, chosen_texts, command_record, input_files
from fstlm.corpus.reading import is_table
from fstlm.corpus.tables import write_frame
from fstlm.errors import Error
from fstlm.model import pipeline_of
from fstlm.scoring.measures import source_record
from fstlm.scoring.texts import total


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser)
    parser.add_argument(
        "--prefix", action="store_true", help="leave out the probability that a text ends there"
    )
    parser.add_argument("--total", action="store_true", help="one row for all the texts together")


def run(arguments: argparse.Namespace) -> None:
    check_settings(arguments)
    check_output(arguments.output, input_files(arguments))
    if arguments.file is not None and is_table(arguments.file):
        raise Error(
            f"{arguments.file!r} is a table, and score reads a text on each line; save the texts "
            "alone as .txt, or use fstlm surprisal with --column"
        )
    texts = chosen_texts(arguments)
    lm = chosen_model(arguments, chosen_grammars(arguments))
    table = lm.score(
        texts,
        end=not arguments.prefix,
        quality=arguments.quality,
        seeds=arguments.seeds,
        max_error=arguments.max_error,
        progress=True,
    )
    record = command_record(arguments) | source_record(pipeline_of(lm))
    record |= {"input": arguments.file, "prefix": arguments.prefix}
    write_frame(total(table) if arguments.total else table, arguments.output, record)
