"""The options and inputs that the commands which score texts share."""

import argparse
import hashlib
from collections.abc import Sequence
from typing import Any

import fstlm
from fstlm.cli.flags import add_encoding_argument, flag
from fstlm.cli.grammar import add_grammar_option, grammar_files, grammar_settings
from fstlm.cli.model import add_model_arguments, add_result_arguments, model_files, model_record
from fstlm.corpus.reading import Table, check_text_column, is_table, read_table
from fstlm.corpus.texts import read_texts

FILE_HELP = "a file with a text on each line, or with --column a table; - is standard input"


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("file", metavar="FILE", nargs="?", help=FILE_HELP)
    given.add_argument(
        "--text",
        action="append",
        help="a text to score exactly as given, in place of FILE; may be repeated",
    )
    add_encoding_argument(parser)
    add_grammar_option(parser)
    add_model_arguments(parser)
    add_result_arguments(parser)


def check_table_options(arguments: argparse.Namespace, names: Sequence[str], example: str) -> None:
    """Refuses the options in `names` without a table, and a table without `--column`."""
    given = [name for name in names if getattr(arguments, name) is not None]
    if given and (arguments.file is None or arguments.column is None):
        raise fstlm.Error(
            f"{flag(given[0])} is for a table; give its FILE, and the --column to score"
        )
    if arguments.column is None and arguments.file is not None and is_table(arguments.file):
        raise fstlm.Error(
            f"{arguments.file!r} is a table; name the column to score, as in {example}"
        )


def chosen_table(arguments: argparse.Namespace, columns: Sequence[str]) -> Table:
    """Reads the input table, and checks that `columns` hold texts."""
    first, *others = columns
    table = read_table(
        arguments.file, column=first, encoding=arguments.encoding, sheet=arguments.sheet
    )
    for column in others:
        check_text_column(table, column)
    return table


def chosen_texts(arguments: argparse.Namespace) -> list[str]:
    texts: list[str] = arguments.text or read_texts(arguments.file, arguments.encoding)
    if not any(text.strip() for text in texts):
        raise fstlm.Error("--text has no words")
    return texts


def input_files(arguments: argparse.Namespace) -> list[str]:
    return [
        *filter(None, [arguments.file]),
        *grammar_files(arguments.grammar),
        *model_files(arguments),
    ]


def command_record(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the settings for a table's record. It identifies a grammar's file by its SHA-256."""
    digests = {}
    for path in grammar_files(arguments.grammar):
        with open(path, "rb") as file:
            digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        **model_record(arguments),
        "grammars": arguments.grammar,
        "grammar_files": digests,
        "token_type": arguments.token_type,
        **grammar_settings(arguments),
    }
