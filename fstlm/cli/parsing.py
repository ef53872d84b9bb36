"""The parser class of the commands, which keeps the paragraphs and lists in their help."""

import argparse
import re
import textwrap
from typing import Any, NoReturn


class _Formatter(argparse.HelpFormatter):
    """Wraps each paragraph and each list item separately, and never breaks an option's name."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return _wrap(text, width)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        paragraphs = []
        for paragraph in text.strip().split("\n\n"):
            parts = re.split(r"\n(?=- )", paragraph)
            lines = (line for part in parts for line in _wrap(part, width - len(indent)))
            paragraphs.append("\n".join(indent + line for line in lines))
        return "\n\n".join(paragraphs)


def _wrap(text: str, width: int) -> list[str]:
    hanging = "  " if text.startswith("- ") else ""
    words = " ".join(text.split())
    return textwrap.wrap(words, width, subsequent_indent=hanging, break_on_hyphens=False)


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, and takes no abbreviated options."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_Formatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fstlm: {message}; see {self.prog} --help\n")


def add_command(
    commands: "argparse._SubParsersAction[Any]", name: str, description: str | None
) -> argparse.ArgumentParser:
    """Adds a subcommand. The first paragraph of its description goes into the list of commands."""
    summary = (description or "").partition("\n\n")[0]
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description
    )
    return parser
