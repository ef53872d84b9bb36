"""Print each text's log probability and bits per byte, or compare the columns of a table.

It reads texts as `fstlm surprisal` does, and writes a row for each, with these columns:

- `text_id`, from 0.
- `logprob_nats`: the log probability that the model's output is that of the text, and then ends.
- `bytes`, `characters` and `words`: the UTF-8 bytes, code points and runs between ASCII whitespace
  in the text as typed.
- `bits_per_byte`, `bits_per_character` and `bits_per_word`: the text's bits divided by those
  counts.

A table keeps its rows, and gains those values for each --column, in columns such as
`A_logprob_nats`. It refuses an empty column, and a table that already has a column that would be
added.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fstlm.cli.flags import add_sheet_argument, add_suffix_argument, add_table_group
from fstlm.cli.grammar import Grammars, chosen_grammars
from fstlm.cli.jobs import add_job_arguments, job_options
from fstlm.cli.model import check_settings, planned_runs
from fstlm.cli.model_job import Cells, ModelJob
from fstlm.cli.outputs import check_output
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
from fstlm.model import LanguageModel, pipeline_of
from fstlm.scoring import wins
from fstlm.scoring.cells import Oddities, added_columns
from fstlm.scoring.totals import TextScorer, total
from fstlm.strings import encode

_FOR_TABLES = ("column", "group_by", "sheet", "suffix")
_EPILOG = """
With exactly two columns, it also counts how often the first is the likelier, overall and for each
value of each --group-by. A pair with an empty cell is not counted. The counts go to standard error
and into the record. With --total they are the output, with these columns:

- `group_by` and `group`: the column and its value. Both are empty for the whole table.
- `pairs`, `wins` and `ties`. A difference of at most 0.0001 nats is a tie, and not a win.
- `share`, `share_low` and `share_high`: the share of wins and its 95% Wilson interval, which
  assumes that the pairs are independent.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    add_text_arguments(parser)
    table = add_table_group(parser)
    table.add_argument(
        "--column",
        metavar="NAME",
        action="append",
        help="read FILE as a table, and score this column; may be repeated",
    )
    table.add_argument(
        "--group-by",
        metavar="NAME",
        action="append",
        help="also report the wins or the totals for each value in this column; needs two columns "
        "or --total, and may be repeated",
    )
    add_sheet_argument(table)
    add_suffix_argument(table)
    parser.add_argument(
        "--prefix",
        action="store_true",
        help="score each text as a prefix, without the probability that it ends there",
    )
    parser.add_argument(
        "--total",
        action="store_true",
        help="write only the number of texts, the sums and their ratios; for a table, those of "
        "each column and group, or with two columns the wins. The texts' errors are added too",
    )
    add_job_arguments(parser)


@dataclass(frozen=True)
class _Texts:
    """Scores items that are each a text's number and the text."""

    scorer: TextScorer

    def __call__(
        self, lm: LanguageModel, items: Iterable[Item], progress: Progress
    ) -> Iterator[Result]:
        texts = ((f"text {number}", encode(text)) for number, text in items)
        return self.scorer.score(pipeline_of(lm), texts, progress)


class _Rows(_Texts):
    """Scores items that are each a row's number and its pairs of a column's name and a text."""

    def __call__(
        self, lm: LanguageModel, items: Iterable[Item], progress: Progress
    ) -> Iterator[Result]:
        return self.scorer.score_rows(pipeline_of(lm), items, progress)


def run(arguments: argparse.Namespace) -> None:
    # Whatever can be refused is refused before the model is loaded.
    check_settings(arguments)
    job_options(arguments)
    check_table_options(arguments, _FOR_TABLES, "--column sentence")
    check_output(arguments.output, input_files(arguments))
    scorer = TextScorer(
        planned_runs(arguments), end=not arguments.prefix, quality=arguments.quality
    )
    grammars = chosen_grammars(arguments)
    settings = command_record(arguments) | {"command": "score", "prefix": arguments.prefix}
    settings["quality"] = arguments.quality
    score = _score_lines if arguments.column is None else _score_table
    score(arguments, grammars, scorer, settings)


def _score_lines(
    arguments: argparse.Namespace, grammars: Grammars, scorer: TextScorer, settings: dict[str, Any]
) -> None:
    texts = chosen_texts(arguments)

    def rows(_: str, results: Iterator[Result]) -> Iterator[Cells]:
        if arguments.total:
            return iter([_total(scorer, list(results))])
        return ([number, *map(rounded, values)] for number, values in enumerate(results))

    def size(item: Item) -> int:
        return len(encode(item[1]))

    amount, record = sum(map(size, enumerate(texts))), {"input": arguments.file}
    job = ModelJob(
        _Texts(scorer), lambda: enumerate(texts), size, amount, len(texts), settings, record
    )
    columns = ["texts" if arguments.total else "text_id", *scorer.columns]
    job.write(arguments, grammars, columns, rows)


def _score_table(
    arguments: argparse.Namespace, grammars: Grammars, scorer: TextScorer, settings: dict[str, Any]
) -> None:
    table = chosen_table(arguments, arguments.column)
    places, keys = (list(map(table.index, x or ())) for x in (arguments.column, arguments.group_by))
    names, groups = ([table.columns[index].strip() for index in x] for x in (places, keys))
    is_pair = len(places) == 2
    if len(set(places)) < len(places):
        raise Error("--column names one column twice; give each once")
    if keys and not (is_pair or arguments.total):
        raise Error("--group-by sums up the rows; add a second --column to compare, or --total")

    def items() -> Iterator[Item]:
        for number, cells in table.rows():
            yield number, [(x, cell_text(cells[y])) for x, y in zip(names, places, strict=True)]

    def size(item: Item) -> int:
        return sum(len(encode(text)) for _, text in item[1])

    oddities, amount, count, filled = Oddities(), 0, 0, set[str]()
    for item in items():
        for _, text in item[1]:
            oddities.check(item[0], text)
        filled.update(name for name, text in item[1] if text)
        amount, count = amount + size(item), count + 1
    if empty := [name for name in names if name not in filled]:
        raise Error(f"the column {empty[0]!r} of {arguments.file!r} is empty")
    oddities.warn()
    if arguments.total:
        columns = (
            wins.COLUMNS if is_pair else ["column", "group_by", "group", "texts", *scorer.columns]
        )
    else:
        added = [f"{x}_{y}{arguments.suffix or ''}" for x in names for y in scorer.columns]
        columns = [*table.columns, *added_columns(table.columns, added, "--suffix _2")]
        check_fits(arguments.output, columns, (cells for _, cells in table.rows()))
    record = {"input": arguments.file} | {x: getattr(arguments, x) for x in _FOR_TABLES}
    reports: list[dict[str, Any]] = []

    def rows(model: str, results: Iterator[Result]) -> Iterator[Cells]:
        tally, sums = wins.Wins(groups), dict[tuple[Any, ...], list[Result]]()
        for (_, cells), values in zip(table.rows(), results, strict=True):
            own = [cell_key(cells[key]) for key in keys]
            if is_pair:
                tally.add(own, values[0][0], values[1][0])
            if not arguments.total:
                yield [*cells, *(rounded(value) for text in values for value in text)]
            elif not is_pair:
                for name, text in zip(names, values, strict=True):
                    for group in [(None, None), *zip(groups, own, strict=True)]:
                        if text[0] is not None:
                            sums.setdefault((name, *group), []).append(text)
        yield from ([*key, *_total(scorer, scores)] for key, scores in sums.items())
        if is_pair:
            found = tally.rows()
            reports.extend({"model": model} | row for row in found)
            record["wins"] = reports
            yield from (list(map(rounded, row.values())) for row in found if arguments.total)

    job = ModelJob(_Rows(scorer), items, size, amount, count, settings, record)
    job.write(arguments, grammars, columns, rows)
    for row in () if arguments.total else reports:
        where = "overall" if row["group_by"] is None else f"{row['group_by']} {row['group']}"
        print(
            f"fstlm: {row['model']}, {where}: {names[0]} is likelier in {row['wins']:,} of "
            f"{row['pairs']:,} pairs, {row['share']:.1%} (95% interval {row['share_low']:.1%} to "
            f"{row['share_high']:.1%})" + f", and {row['ties']:,} tie" * bool(row["ties"]),
            file=sys.stderr,
        )


def _total(scorer: TextScorer, scores: Sequence[Result]) -> list[Any]:
    import pandas as pd

    row = total(pd.DataFrame(scores, columns=list(scorer.columns)))
    return [rounded(row[name]) for name in ("texts", *scorer.columns)]
