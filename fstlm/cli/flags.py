"""The options about files that several commands share, and an option's name in a message."""

import argparse


def flag(name: str) -> str:
    """Returns an option as it is typed, given its name in argparse's namespace."""
    return "--" + name.replace("_", "-")


def add_encoding_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--encoding",
        metavar="NAME",
        help="the encoding of input files that have no byte-order mark, such as gb18030 (default: "
        "UTF-8, or else Windows-1252 with a warning)",
    )


def add_plot_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--plot", metavar="FILE", help="also draw the results into this .png, .svg or .pdf file"
    )


def add_table_group(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    return parser.add_argument_group("a table as the input (CSV, TSV, xlsx or JSON Lines)")


def add_sheet_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--sheet",
        metavar="NAME",
        help="the sheet of a workbook to read (default: the only visible one that has the column)",
    )


def add_suffix_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--suffix",
        metavar="TEXT",
        help="append this to the name of each added column, as in --suffix _gpt2 (default: "
        "nothing)",
    )
