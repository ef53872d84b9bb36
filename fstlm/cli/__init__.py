"""The `fstlm` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import errno
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import NoReturn

import fstlm
from fstlm.cli import choose, inspect, precover, probe, protein, sample, score, surprisal, train
from fstlm.cli import next as next_words
from fstlm.cli.grammar import with_flags
from fstlm.cli.streams import Forgiving, discard, reserve_descriptors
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
    reserve_descriptors()
    with redirect_stderr(Forgiving(sys.stderr)), _saying_what_loads():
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
    except BrokenPipeError:  # the reader has left, as `head` does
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
def _saying_what_loads() -> Iterator[None]:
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
