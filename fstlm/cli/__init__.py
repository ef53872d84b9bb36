"""The `fstlm` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import fstlm
from fstlm.cli import inspect, precover, probe, protein, sample, score, surprisal, train
from fstlm.cli import next as next_words
from fstlm.cli.grammar import with_flags
from fstlm.errors import summary

_COMMANDS = {
    "surprisal": surprisal,
    "score": score,
    "sample": sample,
    "next": next_words,
    "protein": protein,
    "probe": probe,
    "train": train,
    "inspect": inspect,
    "precover": precover,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fstlm: {message}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="fstlm", description=fstlm.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"fstlm {fstlm.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(
                name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
            )
        )
    arguments = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")
            _COMMANDS[arguments.command].run(arguments)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (fstlm.Error, OSError) as error:
        return _fail(summary(error))
    except MemoryError:
        return _fail("out of memory; try a smaller model, or fewer texts at a time")
    return 0


def _say(message: str) -> None:
    print(f"fstlm: {with_flags(message)}", file=sys.stderr)


def _fail(message: str, status: int = 1) -> int:
    _say(message)
    return status
