"""What the commands that score texts share."""

import argparse
import hashlib
from typing import Any

import fstlm
from fstlm.cli.grammar import add_grammar_option, grammar_files, grammar_settings
from fstlm.cli.model import add_model_arguments, add_table_arguments, model_files, model_record
from fstlm.corpus.texts import read_texts


def add_text_arguments(parser: argparse.ArgumentParser, file: str = "a text on each line") -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("file", metavar="FILE", nargs="?", help=f"{file}; - for standard input")
    given.add_argument("--text", action="append", help="a text to score; may be repeated")
    parser.add_argument(
        "--encoding", metavar="NAME", help="FILE's, such as gb18030, if it is not recognised"
    )
    add_grammar_option(parser)
    add_model_arguments(parser)
    add_table_arguments(parser)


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
    """What the arguments say of how a table was made. A grammar's file is known by its SHA-256."""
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
