"""Print the probability of each option after a text, and its share among the options.

It reads one TEXT, or a file of texts as `fstlm next` does. It writes a row for each text and
option: the `text_id` or the table's own cells, and then `option`, `probability` and `share`.

The texts and the options go through the grammars, with a space between a text and an option. No
letter, mark or digit may follow an option, so Mars does not count Marseille. With --chat and no
--prompt, each text is a user's message, and the options start the reply.

It needs --option or --option-column. It refuses an option that is given twice, and --seed, since it
draws nothing at random.
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fstlm.cli.grammar import add_grammar_option, chosen_grammars
from fstlm.cli.jobs import add_job_arguments
from fstlm.cli.model import add_model_arguments, add_output_argument
from fstlm.cli.model_job import Cells
from fstlm.cli.prefixes import (
    add_prefix_arguments,
    check_prefix_options,
    chosen_prefixes,
    prefix_job,
    probability_cell,
)
from fstlm.cli.task import Progress
from fstlm.corpus.tables import check_fits
from fstlm.corpus.tasks import Item, Result
from fstlm.errors import Error
from fstlm.inference.batching import Steps
from fstlm.model import LanguageModel, pipeline_of, settings_of
from fstlm.queries.choices import Choice, choose_among, require_distinct
from fstlm.queries.cloze import answer_each, labelled
from fstlm.scoring.cells import added_columns
from fstlm.strings import encode

_FOR_TABLES = ("column", "option_column", "sheet", "suffix")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table = add_prefix_arguments(parser)
    parser.add_argument(
        "--option",
        metavar="TEXT",
        action="append",
        default=[],
        help="an option to score after every text; repeat it for each option",
    )
    table.add_argument(
        "--option-column",
        metavar="NAME",
        action="append",
        help="a column with an option for each row; an empty cell is skipped. May be repeated",
    )
    add_output_argument(parser)
    add_grammar_option(parser)
    add_model_arguments(parser)
    add_job_arguments(parser)


@dataclass(frozen=True)
class _Choices:
    """Answers items that are each a label, a text and its options.

    With `chat`, the text is a user's message, and the options start the reply.
    """

    chat: bool

    def __call__(
        self, lm: LanguageModel, items: Iterable[Item], progress: Progress
    ) -> Iterator[Result]:
        def answer(model: LanguageModel, text: str, options: list[str]) -> Steps[list[Choice]]:
            listed = list(map(encode, options))
            return choose_among(pipeline_of(model), settings_of(model), listed, text, raw=True)

        if not self.chat:
            works = ((label, answer(lm, *rest)) for label, *rest in items)
            yield from answer_each(pipeline_of(lm).source, works)
            return
        for label, text, options in items:
            with labelled(label):
                model = lm.with_prompt([{"role": "user", "content": text}])
            yield from answer_each(pipeline_of(model).source, [(label, answer(model, "", options))])


def run(arguments: argparse.Namespace) -> None:
    chat, is_message = arguments.chat, arguments.chat and arguments.prompt is None
    arguments.chat &= not is_message  # the model is loaded with no prompt
    check_prefix_options(arguments, _FOR_TABLES, "--column question")
    if not (arguments.option or arguments.option_column):
        raise Error("give the options, as in --option yes --option no")
    grammars = chosen_grammars(arguments)
    columns, entries = chosen_prefixes(arguments, arguments.option_column or (), may_be_empty=True)
    added = [name + (arguments.suffix or "") for name in Choice._fields]
    columns += added_columns(columns, added, "--suffix _2")

    def items() -> Iterator[Item]:
        for row in entries():
            yield row.label, row.text, [*filter(None, row.others), *arguments.option]

    def rows(model: str, results: Iterator[Result]) -> Iterator[Cells]:
        for row, found in zip(entries(), results, strict=True):
            for option, *values in found:
                yield [*row.cells, option, *map(probability_cell, values)]

    for label, _, options in items():
        with labelled(label):
            require_distinct(listed := list(map(encode, options)), [x.strip() for x in listed])
    outline = (row.cells for row in entries() for _ in (*row.others, *arguments.option))
    check_fits(arguments.output, columns, outline)
    job = prefix_job(arguments, _Choices(is_message), items, {"chat": chat}, _FOR_TABLES)
    job.write(arguments, grammars, columns, rows, progress=arguments.text is None)
