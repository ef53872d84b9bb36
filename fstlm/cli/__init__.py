"""The `fstlm` command.

Each subcommand is a module with the functions `add_arguments` and `run`. The module's docstring is
the description in its help.
"""

import argparse
import errno
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr

import fstlm
from fstlm.cli import choose, inspect, precover, probe, protein, sample, score, surprisal, train
from fstlm.cli import next as next_words
from fstlm.cli.grammar import with_flags
from fstlm.cli.parsing import Parser, add_command
from fstlm.cli.streams import ErrorIgnoringStream, discard, reserve_descriptors
from fstlm.errors import summary

_COMMANDS = {
    "surprisal": surprisal,
    "score": score,
    "sample": sample,
    "next": next_words,
    "choose": choose,
    "protein": protein,
    "probe": probe,
    "train": train,
    "inspect": inspect,
    "precover": precover,
}
_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF


_DESCRIPTION = """
Score and generate text with a language model, optionally composed with finite-state transducers
(grammars).
"""
_EPILOG = """
Run `fstlm COMMAND --help` for a command's options.

Results go to standard output, and progress and warnings to standard error. An error is one line on
standard error. The exit status is then 2 for a command line that cannot be parsed, 130 after
Ctrl-C, and 1 otherwise, also if standard output is closed or full.
"""


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of `fstlm`, with every subcommand. It loads neither torch nor Numba."""
    parser = Parser(prog="fstlm", description=_DESCRIPTION, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"fstlm {fstlm.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(add_command(commands, name, module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit status."""
    parser = build_parser()
    reserve_descriptors()
    with redirect_stderr(ErrorIgnoringStream(sys.stderr)), _logging_to_stderr():
        return _run(parser, argv)


def _run(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    try:
        try:
            arguments = parser.parse_args(argv)
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: _say(f"warning: {message}")
                _COMMANDS[arguments.command].run(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # the reader has closed the pipe, as `head` does
        discard(sys.stdout)
        return 141
    except fstlm.Error as error:
        return _fail(summary(error))
    except OSError as error:
        if error.errno in _FULL and error.filename is None:  # a file's error names the file
            discard(sys.stdout)
            return _fail(f"cannot write to standard output: {error.strerror}")
        return _fail(summary(error))
    except MemoryError:
        return _fail("out of memory; try a smaller model, or fewer texts at a time")
    return 0


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Shows the library's log messages, such as which model is loading."""
    logger, handler = logging.getLogger("fstlm"), logging.StreamHandler(sys.stderr)
    handler.emit = lambda record: _say(record.getMessage())  # type: ignore[method-assign]
    level, logger.propagate = logger.level, False
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True


def _say(message: str) -> None:
    print(f"fstlm: {with_flags(message)}", file=sys.stderr)


def _fail(message: str, status: int = 1) -> int:
    _say(message)
    return status
