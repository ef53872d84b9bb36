"""Print each word's surprisal in bits, for texts or for a table's rows."""

import argparse
import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, get_args

from fstlm.automata.transducer import core_of
from fstlm.cli.flags import flag
from fstlm.cli.grammar import chosen_grammars
from fstlm.cli.jobs import add_job_arguments, job_options
from fstlm.cli.model import check_settings
from fstlm.cli.outputs import check_output, check_plot_option
from fstlm.cli.surprisal_task import OneModel, SurprisalTask, task_arguments, weights
from fstlm.cli.texts import (
    add_text_arguments,
    chosen_texts,
    command_record,
    input_files,
)
from fstlm.corpus.cells import cell_key, cell_text
from fstlm.corpus.jobs import run_job
from fstlm.corpus.reading import is_table, read_table
from fstlm.corpus.tables import check_fits, rounded, write_table
from fstlm.errors import Error
from fstlm.scoring.cutting import Passage, RowKind
from fstlm.scoring.grouping import Entry, Grouping, is_padded, require_new
from fstlm.scoring.measures import Measures, default_rows
from fstlm.scoring.plots import LINE_WORDS, MAX_LINES, plot_surprisal

Cells: TypeAlias = Sequence[Any]

_FOR_TABLES = ("column", "group_by", "one_text", "context_column", "join", "sheet")


class _Input(NamedTuple):
    columns: list[str]
    grouping: Grouping[Cells]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser, "a text on each line, or with --column a table")
    table = parser.add_argument_group("a table to score: CSV, TSV, xlsx or JSON Lines")
    table.add_argument(
        "--column", metavar="NAME", help="the one to score; by itself, each cell is a text"
    )
    texts = table.add_mutually_exclusive_group()
    texts.add_argument(
        "--group-by",
        metavar="NAME",
        action="append",
        help="rows that agree in this column make one text; may be repeated",
    )
    texts.add_argument(
        "--one-text", action="store_true", default=None, help="all the rows make one text"
    )
    table.add_argument(
        "--context-column", metavar="NAME", help="comes before the text, and gets no rows"
    )
    table.add_argument(
        "--join",
        metavar="TEXT",
        help='exactly what goes between rows, such as "" for Chinese (default: a space, but none '
        "where punctuation attaches)",
    )
    table.add_argument("--sheet", metavar="NAME", help="a workbook's, if several have the column")

    values = parser.add_argument_group("the values")
    values.add_argument(
        "--rows",
        choices=get_args(RowKind),
        help="the words as typed, or the output's units, characters or named symbols (default: "
        "words, but units after treebank where rows are not grouped)",
    )
    values.add_argument("--nats", action="store_true", help="in place of bits")
    values.add_argument(
        "--entropy",
        action="store_true",
        help="add that of the next word, which is slow; for characters or symbols, of the next "
        "byte or symbol",
    )
    values.add_argument(
        "--spillover",
        metavar="N",
        type=int,
        default=0,
        help="add the surprisal of each of the N rows before",
    )
    values.add_argument(
        "--one-tokenization",
        action="store_true",
        help="add the typed text's surprisal on the tokenizer's own path, with no grammar",
    )
    values.add_argument(
        "--suffix", metavar="TEXT", default="", help="ends each added column's name"
    )
    values.add_argument("--plot", metavar="FILE", help="draw the surprisal, as .png, .svg or .pdf")
    add_job_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Whatever can be refused is refused before the model is loaded."""
    check_settings(arguments)
    options = job_options(arguments)
    _check_combination(arguments)
    measures = _measures(arguments)
    inputs = input_files(arguments)
    check_output(arguments.output, inputs)
    if arguments.plot is not None:
        check_plot_option(arguments.plot, arguments.output, inputs)
    grammars = chosen_grammars(arguments)
    if arguments.rows is None:
        rows = default_rows((core_of(f) for _, f in grammars), grouped=measures.grouped)
        measures = replace(measures, rows=rows)
    measures.check_output(core_of(grammars[-1][1]).output_unit if grammars else "byte")
    columns, grouping = (_texts if arguments.column is None else _table)(arguments, measures)
    columns += measures.columns()
    check_fits(arguments.output, columns, grouping.outline())

    record = command_record(arguments) | asdict(measures)
    fingerprint = record | {"revision": arguments.revision, "weights": weights(arguments.model)}
    record |= {"input": arguments.file} | {name: getattr(arguments, name) for name in _FOR_TABLES}
    here = options.workers is None and options.scheduler is None
    task = SurprisalTask(
        task_arguments(arguments), measures, json.dumps(fingerprint), grammars if here else None
    )
    plot = _Plot(measures)
    with run_job(
        task,
        grouping.passages(),
        size=lambda item: Passage(*item).size,
        total=grouping.size,
        fingerprint=fingerprint,
        output=arguments.output,
        options=options,
        check=OneModel(),
    ) as results:
        first = next(results)  # so that a model which cannot be loaded leaves no header

        def written() -> Iterator[Cells]:
            for entry, values in grouping.rows(scored for _, scored in chain([first], results)):
                if arguments.column is not None or any(value is not None for value in values):
                    if arguments.plot is not None:
                        plot.add(entry, values, "text" if arguments.column is None else "row")
                    yield [*entry.row, *map(rounded, values)]

        write_table(arguments.output, columns, written(), record | first[0])
        if arguments.plot is not None:  # while there is a journal to resume from
            plot_surprisal(plot.words(), arguments.plot, unit=measures.unit)


def _check_combination(arguments: argparse.Namespace) -> None:
    given = [name for name in _FOR_TABLES if getattr(arguments, name) is not None]
    if given and (arguments.text or arguments.column is None):
        raise Error(f"{flag(given[0])} is for a table; give its FILE, and the --column to score")
    if arguments.column is None and arguments.file is not None and is_table(arguments.file):
        raise Error(
            f"{arguments.file!r} is a table; name the column to score, as in --column word "
            "--group-by item, or --column sentence"
        )
    if "join" in given and not {"group_by", "one_text", "context_column"} & set(given):
        raise Error("--join has nothing to join; add --group-by, --one-text or --context-column")


def _measures(arguments: argparse.Namespace) -> Measures:
    names = ("join", "nats", "entropy", "spillover", "one_tokenization", "quality", "seeds")
    measures = Measures(
        rows=arguments.rows or "words",
        grouped=bool(arguments.group_by or arguments.one_text),
        suffix=arguments.suffix,
        max_error=arguments.max_error,
        **{name: getattr(arguments, name) for name in names},
    )
    measures.check_grammar(bool(arguments.grammar))
    return measures


def _texts(arguments: argparse.Namespace, measures: Measures) -> _Input:
    texts = chosen_texts(arguments)

    def entries() -> Iterator[Entry[Cells]]:
        return (
            Entry([number], number, None, "", text) for number, text in enumerate(texts) if text
        )

    return _Input(["text_id"], Grouping(entries, measures, "text"))


def _table(arguments: argparse.Namespace, measures: Measures) -> _Input:
    column, context_column = arguments.column, arguments.context_column
    table = read_table(
        arguments.file, column=column, encoding=arguments.encoding, sheet=arguments.sheet
    )
    text = table.index(column)
    keys = [table.index(name) for name in arguments.group_by or ()]
    context = None if context_column is None else table.index(context_column)
    if text in (*keys, context):
        raise Error(f"--column {column!r} cannot also be the context, or one to group by")

    def entries() -> Iterator[Entry[Cells]]:
        for number, cells in table.rows():
            group = tuple(cell_key(cells[key]) for key in keys) if measures.grouped else None
            before, own = "" if context is None else cells[context], cells[text]
            padded = is_padded(before, own)
            yield Entry(cells, number, group, cell_text(before), cell_text(own), padded)

    grouping = Grouping(entries, measures)
    if not grouping.size:
        raise Error(f"the column {column!r} of {arguments.file!r} is empty")
    require_new(table.columns, measures, "--suffix _2")
    grouping.warn(column, "--group-by COLUMN, or --one-text")
    return _Input(list(table.columns), grouping)


class _Plot:
    """Collects each text's words, a few more in all than a picture shows."""

    def __init__(self, measures: Measures) -> None:
        names = list(measures.columns())
        self._word = names.index(measures.shown) if measures.shown in names else None
        self._value = names.index(measures.surprisal)
        self._texts: dict[Hashable, list[tuple[str, float]]] = {}

    def add(self, entry: Entry[Cells], values: Sequence[Any], noun: str) -> None:
        label = f"{noun} {entry.number}" if entry.group is None else ", ".join(entry.group)
        if values[self._value] is None or (
            label not in self._texts and len(self._texts) > MAX_LINES
        ):
            return
        words = self._texts.setdefault(label, [])
        if len(words) <= MAX_LINES * LINE_WORDS:
            word = entry.text if self._word is None else values[self._word]
            words.append((word, values[self._value]))

    def words(self) -> Iterator[tuple[Hashable, str, float]]:
        return ((label, *word) for label, words in self._texts.items() for word in words)
