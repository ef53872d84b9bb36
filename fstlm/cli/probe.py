"""Find and study the attention heads that test whether a token has come before.

Each experiment writes the table of a function in `fstlm.neural.bloom`, whose documentation defines
all the columns:

- signature (`find_heads`): a row for each head, with how it attends to repeated tokens: `hit`,
  `selectivity`, `miss_rate`, `fp_ratio` and `strong`.
- types (`head_types`): a row for each head, with its `induction` and `previous_token` scores.
- capacity (`capacity_curve`): a row for each head, `design` and `load`, with the rate of false
  positives, `fp_rate`, and a Bloom filter's fit to it.
- similarity (`similarity_curve`): a row for each head and kind of `probe`, with the mean `cosine`
  to the earlier word, the `attention` to it and `fp_rate`.
- natural (`natural_text`): a row for each head, with `hit`, `selectivity` and `miss_rate` on your
  texts.
- ablation (`ablation_effects`): a row for each set of `heads` and `method`, with the perplexities
  of sentences with and without a repeat.
- memories (`mark_by_head`): a row for each token of your texts, with whether it is a `repeat`,
  whether one head marks it as `seen`, and whether that is a `false_memory`.
- filter (`mark_by_filter`): the same for a true Bloom filter, with the model's probabilities
  `p_repeat` and `p_seen`.
"""

import argparse
import inspect
import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import fstlm
from fstlm.cli.flags import add_encoding_argument, add_plot_argument
from fstlm.cli.model import (
    ablation_record,
    add_checkpoint_arguments,
    add_output_argument,
    head_names,
    model_files,
    open_model,
    sorted_heads,
)
from fstlm.cli.outputs import check_output, check_plot_option
from fstlm.corpus.cells import cell_text
from fstlm.corpus.reading import JSON_LINES, extension, is_table, read_table
from fstlm.corpus.tables import write_frame
from fstlm.corpus.texts import read_texts
from fstlm.errors import Error, whole_number
from fstlm.model import pipeline_of
from fstlm.scoring.measures import source_record
from fstlm.strings import INVISIBLE

if TYPE_CHECKING:
    import pandas as pd


class _Experiment(NamedTuple):
    function: str  # in fstlm.neural.bloom
    options: str  # the options that apply to it, separated by spaces


_EXPERIMENTS = {
    "signature": _Experiment("find_heads", "heads triplets seed intervals plot"),
    "types": _Experiment("head_types", "heads trials seed plot"),
    "capacity": _Experiment("capacity_curve", "heads loads length trials seed plot"),
    "similarity": _Experiment("similarity_curve", "heads triplets seed plot"),
    "natural": _Experiment("natural_text", "heads file text seed intervals plot"),
    "ablation": _Experiment("ablation_effects", "heads triplets controls seed"),
    "memories": _Experiment("mark_by_head", "heads file text cutoff"),
    "filter": _Experiment("mark_by_filter", "file text bits hashes seed"),
}
_OF_STRONG_HEADS = ("capacity", "similarity", "natural", "ablation")
_LEAST = {"trials": 1, "length": 1, "bits": 1, "hashes": 1, "controls": 0, "seed": 0}
_KEYWORDS = (*_LEAST, "loads", "cutoff")
_INTERVALS = ["baseline", "selectivity_low", "selectivity_high"]
_SENTENCES = ("repeat", "near_miss", "no_repeat")
_ODD_SPACE = re.compile(r"[^\S ]")
_EPILOG = """
A row for a head starts with `layer` and `head`, and a row for a token with `text_id`, `token_id`
and `token`. --plot draws a heat map for signature, types and natural, and curves for capacity and
similarity.

It refuses an option that the experiment does not use, and a table as FILE. All experiments but
filter need a model that returns its attention weights.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    add = parser.add_argument
    add(
        "--experiment",
        metavar="NAME",
        choices=_EXPERIMENTS,
        default="signature",
        help="one of the experiments listed above (default: %(default)s)",
    )
    add(
        "--heads",
        metavar="HEADS",
        type=lambda text: ["all"] if text == "all" else head_names(text),
        action="extend",
        help="the heads to study, as in L0H1,L0H5, or all; layers and heads count from 0. "
        "memories needs exactly one, filter takes none, and ablation does not take all (default: "
        "all for signature and types, and otherwise the strong heads, which are found first)",
    )
    given = parser.add_mutually_exclusive_group()
    given.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        help="for natural, memories and filter: a file with a text on each line; - is standard "
        "input",
    )
    given.add_argument("--text", action="append", help="a text in place of FILE; may be repeated")
    add(
        "--triplets",
        metavar="TABLE",
        help="for signature, similarity and ablation: a table of your own sentences, with the "
        "columns `repeat`, `near_miss` and `no_repeat` (default: 100 model-written English "
        "triplets)",
    )
    add_encoding_argument(parser)
    add(
        "--intervals",
        action="store_true",
        default=None,
        help="for signature and natural: add `baseline`, and the selectivity's 95%% interval, "
        "from `selectivity_low` to `selectivity_high`",
    )
    add_plot_argument(parser)
    add_output_argument(parser)

    add = parser.add_argument_group("the experiments' settings").add_argument
    add(
        "--seed",
        metavar="N",
        type=int,
        help="for all but memories: the seed of the random tokens, words, controls, hashes and "
        "bootstrap (default: 0)",
    )
    add(
        "--trials",
        metavar="N",
        type=int,
        help="for types and capacity: the number of random sequences (default: 50 and 30)",
    )
    add(
        "--loads",
        metavar="N,N",
        type=_loads,
        help="for capacity: the numbers of distinct tokens before the new ones (default: "
        "5,20,50,100,180)",
    )
    add(
        "--length",
        metavar="N",
        type=int,
        help="for capacity: the positions that those tokens fill in the design `fixed` (default: "
        "200)",
    )
    add(
        "--controls",
        metavar="N",
        type=int,
        help="for ablation: how many random sets of other heads to ablate for comparison "
        "(default: 0)",
    )
    add(
        "--cutoff",
        metavar="A",
        type=float,
        help="for memories: the attention above which a token is marked as seen (default: 0.1)",
    )
    add("--bits", metavar="M", type=int, help="for filter: the Bloom filter's size (default: 1024)")
    add(
        "--hashes",
        metavar="K",
        type=int,
        help="for filter: the number of hash functions (default: 3)",
    )
    add_checkpoint_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    _check_options(arguments)
    _check_outputs(arguments)
    settings = {x: value for x in _KEYWORDS if (value := getattr(arguments, x)) is not None}
    if arguments.triplets is not None:
        settings["triplets"] = _triplets(arguments.triplets, arguments.encoding)
    if arguments.text or arguments.file is not None:
        settings["texts"] = arguments.text or read_texts(arguments.file, arguments.encoding)

    lm = open_model(arguments)
    from fstlm.neural import bloom

    heads = arguments.heads and sorted_heads(arguments.heads)
    if heads is None and arguments.experiment in _OF_STRONG_HEADS:
        heads = _strong(lm, settings.get("triplets"), arguments)
    if heads not in (None, ["all"]):
        settings["head" if arguments.experiment == "memories" else "heads"] = heads
    function: Callable[..., pd.DataFrame] = getattr(
        bloom, _EXPERIMENTS[arguments.experiment].function
    )
    table = function(lm, **settings)

    record = {
        "version": fstlm.__version__,
        **ablation_record(arguments),
        **source_record(pipeline_of(lm)),
    }
    record |= {name: getattr(arguments, name) for name in ("model", "experiment")}
    record |= {"input": arguments.file, "triplets": arguments.triplets, "heads": heads}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in _KEYWORDS:
            record[name] = settings.get(name, parameter.default)
    write_frame(_written(table, arguments), arguments.output, record)
    if arguments.plot is not None:
        bloom.plot(table, arguments.plot)


def _loads(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r:.60} must be counts, as in 5,20,50")
    return list(map(int, parts))


def _check_options(arguments: argparse.Namespace) -> None:
    experiment = arguments.experiment
    options = {name: x.options.split() for name, x in _EXPERIMENTS.items()}
    for option in dict.fromkeys(option for names in options.values() for option in names):
        if getattr(arguments, option) is not None and option not in options[experiment]:
            flag = f"the file {arguments.file!r}" if option == "file" else f"--{option}"
            others = " or ".join(name for name in options if option in options[name])
            raise Error(f"{flag} is for --experiment {others}, and not for {experiment}")
    for option, least in _LEAST.items():
        if getattr(arguments, option) is not None:
            whole_number(f"--{option}", getattr(arguments, option), least=least)
    if "file" in options[experiment] and arguments.file is None and not arguments.text:
        raise Error(f"--experiment {experiment} needs texts; give a FILE, or --text")
    if arguments.file is not None and is_table(arguments.file):
        raise Error(f"{arguments.file!r} is a table; save the texts alone as .txt, one on a line")
    if arguments.encoding is not None and arguments.file is None and arguments.triplets is None:
        raise Error("--encoding is that of FILE or --triplets, and neither is given")
    heads = set(arguments.heads or ())
    if "all" in heads and (len(arguments.heads) > 1 or experiment in ("ablation", "memories")):
        raise Error("--heads all is not for ablation or memories, nor for use with other heads")
    if experiment == "memories" and len(heads) != 1:
        raise Error("--experiment memories reads one head; name it, as in --heads L1H11")


def _check_outputs(arguments: argparse.Namespace) -> None:
    inputs = [*filter(None, [arguments.file, arguments.triplets]), *model_files(arguments)]
    check_output(arguments.output, inputs)
    if arguments.plot is not None:
        check_plot_option(arguments.plot, arguments.output, inputs)


def _triplets(path: str, encoding: str | None) -> list[list[str]]:
    table = read_table(path, column=_SENTENCES[0], encoding=encoding)
    places = [table.index(name) for name in _SENTENCES]
    triplets = []
    for number, cells in table.rows():
        sentences = [cell_text(cells[place]) for place in places]
        if all(sentences):
            triplets.append(sentences)
        elif any(sentences):
            empty = _SENTENCES[sentences.index("")]
            raise Error(f"row {number} of {path!r} has no {empty}; a triplet needs all three")
    if not triplets:
        raise Error(f"{path!r} has no triplets under its header")
    found = (x.search(text) for row in triplets for text in row for x in (_ODD_SPACE, INVISIBLE))
    if odd := next(filter(None, found), None):
        warnings.warn(
            f"{path!r} has U+{ord(odd[0]):04X} in {odd.string!r:.80}; it changes the tokens, and a "
            "repeated word may no longer match, so remove it if it is no part of the text",
            stacklevel=1,
        )
    return triplets


def _strong(lm: fstlm.LanguageModel, triplets: Any, arguments: argparse.Namespace) -> list[str]:
    from fstlm.neural.bloom import find_heads
    from fstlm.neural.bloom.tokens import SpellingError

    model, way_out = arguments.model, "choose heads with --heads, as in L0H1,L0H5"
    try:
        table = find_heads(lm, triplets=triplets)
    except SpellingError:
        if "triplets" in _EXPERIMENTS[arguments.experiment].options.split():
            raise
        raise Error(
            f"{model!r} cannot spell the English sentences that show its strong heads; {way_out}"
        ) from None
    strong = table[table["strong"]]
    if strong.empty:
        raise Error(f"{model!r} has no strong head; {way_out}")
    return [f"L{layer}H{head}" for layer, head in zip(strong["layer"], strong["head"], strict=True)]


def _written(table: "pd.DataFrame", arguments: argparse.Namespace) -> "pd.DataFrame":
    if not arguments.intervals:
        table = table.drop(columns=_INTERVALS, errors="ignore")
    if extension(arguments.output or "") in (".xlsx", *JSON_LINES):  # these have truth values
        return table
    words: dict[Any, str] = {True: "true", False: "false"}
    return table.assign(**{x: table[x].map(words) for x in table.select_dtypes(bool).columns})
