"""Print each word's surprisal in bits, for texts or for a table's rows.

It reads a text from each line of FILE, or from --text, and writes a row for each word. The columns
are `text_id` and `word_id` (both from 0), `word` and `surprisal_bits`. A word that the grammar
deletes has an empty value.

With --column it reads FILE as a table, and keeps its rows and cells. With --group-by, --one-text or
--order-by, a row is part of a text and gains `surprisal_bits`. Otherwise each cell is a text, and
its row is repeated for each word.

It refuses a file with a table's extension if --column is missing, and a table that already has a
column that would be added. But if `word` or `word_id` is taken, the new column is `scored_word` or
`scored_word_id`.
"""

import argparse
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, get_args

from fstlm.automata.transducer import core_of
from fstlm.cli.flags import (
    add_plot_argument,
    add_sheet_argument,
    add_suffix_argument,
    add_table_group,
)
from fstlm.cli.grammar import chosen_grammars
from fstlm.cli.jobs import add_job_arguments, job_options
from fstlm.cli.model import add_boundary_argument, check_settings, model_names
from fstlm.cli.model_job import Cells, ModelJob
from fstlm.cli.outputs import check_output, check_plot_option
from fstlm.cli.task import Progress
from fstlm.cli.texts import (
    add_text_arguments,
    check_table_options,
    chosen_table,
    chosen_texts,
    command_record,
    input_files,
)
from fstlm.corpus.cells import cell_key, cell_text
from fstlm.corpus.tables import check_fits, rounded
from fstlm.corpus.tasks import Item, Result
from fstlm.errors import Error
from fstlm.model import LanguageModel, pipeline_of, settings_of
from fstlm.scoring.cells import added_columns
from fstlm.scoring.cutting import Passage, RowKind
from fstlm.scoring.grouping import Entry, Grouping, is_padded
from fstlm.scoring.measures import Measures, Scored, Scorer, default_rows
from fstlm.scoring.ordering import Ordering
from fstlm.scoring.plots import LINE_WORDS, MAX_LINES, plot_surprisal

_FOR_TABLES = ("column", "group_by", "one_text", "order_by", "context_column", "join", "sheet")
_EPILOG = """
A text file may be gzipped, and may have any line endings. Whitespace around a line is removed, and
blank lines are skipped and not counted. The rest is scored as typed, with no Unicode normalisation.
There is a warning for a no-break space (which does not separate words), invisible characters, text
that is not in NFC, and tabs on every line.

In TSV, a word with a quotation mark is quoted as in CSV, which R's read.delim and pandas' read_csv
undo by default.

--plot draws one model's surprisal by word, on one scale, in at most 20 lines of 40 words; it warns
if there are more. A word with no value is grey, and an impossible word is a red triangle. PNG and
PDF need an installed font with the words' letters, such as Noto Sans CJK for Chinese. SVG keeps the
words as text.
"""


class _Input(NamedTuple):
    columns: list[str]
    grouping: Grouping[Cells] | Ordering[Cells]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    add_text_arguments(parser)
    table = add_table_group(parser)
    table.add_argument(
        "--column", metavar="NAME", help="read FILE as a table, and score this column"
    )
    texts = table.add_mutually_exclusive_group()
    texts.add_argument(
        "--group-by",
        metavar="NAME",
        action="append",
        help="make one text of the rows that agree in this column; may be repeated (default: each "
        "cell is a text)",
    )
    texts.add_argument(
        "--one-text", action="store_true", default=None, help="make one text of all the rows"
    )
    table.add_argument(
        "--order-by",
        metavar="NAME",
        help="the column with each row's position in its text; rows may then repeat and come in "
        "any order. Without --group-by, all rows make one text (default: the table's order)",
    )
    table.add_argument(
        "--context-column",
        metavar="NAME",
        help="a column of context that comes before the text, and gets no rows of its own",
    )
    table.add_argument(
        "--join",
        metavar="TEXT",
        help="put exactly this between the rows of a text, such as '' for Chinese (default: a "
        "space, but none where punctuation attaches)",
    )
    add_sheet_argument(table)

    values = parser.add_argument_group("the values")
    values.add_argument(
        "--rows",
        choices=get_args(RowKind),
        help="write a row for each word as typed, or for each unit, character or named symbol of "
        "the grammar's output (default: words, but units after treebank unless rows are grouped)",
    )
    add_boundary_argument(values)
    values.add_argument(
        "--nats",
        action="store_true",
        help="give values in nats instead of bits, in columns such as `surprisal_nats`",
    )
    values.add_argument(
        "--entropy",
        action="store_true",
        help="add the entropy of the next word and its standard error, which takes longer; for "
        "rows of characters or symbols, the entropy of the next byte or symbol",
    )
    values.add_argument(
        "--spillover",
        metavar="N",
        type=int,
        default=0,
        help="add the surprisal of each of the N previous rows, as `prev1_surprisal_bits` and so "
        "on (default: %(default)s)",
    )
    values.add_argument(
        "--one-tokenization",
        action="store_true",
        help="add `one_tokenization_bits`: the surprisal of the typed text under the tokenizer's "
        "own tokenization, with no grammar",
    )
    add_suffix_argument(values)
    add_plot_argument(values)
    add_job_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    # Whatever can be refused is refused before the model is loaded.
    check_settings(arguments)
    job_options(arguments)
    _check_combination(arguments)
    measures = _measures(arguments)
    inputs = input_files(arguments)
    check_output(arguments.output, inputs)
    if arguments.plot is not None:
        check_plot_option(arguments.plot, arguments.output, inputs)
    grammars = chosen_grammars(arguments)
    if arguments.rows is None:
        kind = default_rows((core_of(f) for _, f in grammars), grouped=measures.grouped)
        measures = replace(measures, rows=kind)
    measures.check_output(core_of(grammars[-1][1]).output_unit if grammars else "byte")
    columns, grouping = (_texts if arguments.column is None else _table)(arguments, measures)
    columns += added_columns(columns, measures.columns(), "--suffix _2")
    check_fits(arguments.output, columns, grouping.outline())

    settings = command_record(arguments) | asdict(measures)
    record = {"input": arguments.file, "boundary": measures.boundary}
    record |= {name: getattr(arguments, name) for name in _FOR_TABLES}
    if measures.boundary == "whitespace":  # older journals have no such key
        del settings["boundary"]
    plot = _Plot(measures)

    def rows(model: str, results: Iterator[Scored]) -> Iterator[Cells]:
        # Each value is rounded once, however many rows share it.
        shown = ([[list(map(rounded, row)) for row in cell] for cell in x] for x in results)
        for entry, values in grouping.rows(shown):
            if arguments.column is not None or any(value is not None for value in values):
                if arguments.plot is not None:
                    plot.add(entry, values, "text" if arguments.column is None else "row")
                yield [*entry.row, *values]

    def draw() -> None:
        if arguments.plot is not None:
            plot_surprisal(plot.words(), arguments.plot, unit=measures.unit)

    job = ModelJob(
        _Passages(measures),
        grouping.passages,
        lambda item: Passage(*item).size,
        grouping.size,
        grouping.count,
        settings,
        record,
    )
    job.write(arguments, grammars, columns, rows, draw)


@dataclass(frozen=True)
class _Passages:
    """Scores items that are each a `Passage`. A result holds the passage's values."""

    measures: Measures

    def __call__(
        self, lm: LanguageModel, items: Iterable[Item], progress: Progress
    ) -> Iterator[Result]:
        scorer = Scorer(pipeline_of(lm), settings_of(lm), self.measures)
        return scorer.score((Passage(*item) for item in items), progress)


def _check_combination(arguments: argparse.Namespace) -> None:
    check_table_options(
        arguments, _FOR_TABLES, "--column word --group-by item, or --column sentence"
    )
    given = [name for name in _FOR_TABLES if getattr(arguments, name) is not None]
    if arguments.plot is not None and len(model_names(arguments)) > 1:
        raise Error("--plot draws one model's values; give one --model")
    if "join" in given and not {"group_by", "one_text", "order_by", "context_column"} & set(given):
        raise Error("--join has nothing to join; add --group-by, --one-text or --context-column")


def _measures(arguments: argparse.Namespace) -> Measures:
    names = ("join", "nats", "entropy", "spillover", "one_tokenization", "quality", "seeds")
    measures = Measures(
        rows=arguments.rows or "words",
        grouped=bool(arguments.group_by or arguments.one_text or arguments.order_by),
        boundary=arguments.boundary,
        suffix=arguments.suffix or "",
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
    table = chosen_table(arguments, [column])
    text = table.index(column)
    keys = [table.index(name) for name in arguments.group_by or ()]
    context = None if context_column is None else table.index(context_column)
    order = None if arguments.order_by is None else table.index(arguments.order_by)
    if text in (*keys, context, order):
        raise Error(f"--column {column!r} cannot also be the context, or one to group or order by")
    if order in keys:
        raise Error(f"--order-by {arguments.order_by!r} cannot also be one to group by")

    def entries() -> Iterator[Entry[Cells]]:
        for number, cells in table.rows():
            group = tuple(cell_key(cells[key]) for key in keys) if measures.grouped else None
            before, own = "" if context is None else cells[context], cells[text]
            padded = is_padded(before, own)
            position = "" if order is None else cell_key(cells[order])
            yield Entry(cells, number, group, cell_text(before), cell_text(own), padded, position)

    grouping = Grouping(entries, measures) if order is None else Ordering(entries, measures)
    if not grouping.size:
        raise Error(f"the column {column!r} of {arguments.file!r} is empty")
    grouping.warn(column, "--group-by COLUMN, or --one-text")
    return _Input(list(table.columns), grouping)


class _Plot:
    """Collects the words to plot: a few more than fit, so that the picture can say it is cut."""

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
