"""The options that choose the model, its search and the output, and loading that model."""

import argparse
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import fstlm
from fstlm.inference.averaging import plan_runs
from fstlm.inference.boundaries import Boundary
from fstlm.inference.settings import DEFAULT_THRESHOLD, Settings
from fstlm.loading import check_temperature

DEFAULT_MODEL = "openai-community/gpt2"

_HEAD = re.compile(r"L([0-9]{1,6})H([0-9]{1,6})")


class _Models(argparse.Action):
    """Stores the last value of a repeated `--model` as `model`, and all values as `models`."""

    def __call__(self, _: Any, namespace: argparse.Namespace, value: Any, *__: Any) -> None:
        namespace.model, namespace.models = value, [*(namespace.models or ()), value]


def model_names(arguments: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(arguments.models or [arguments.model]))


def add_checkpoint_arguments(
    parser: argparse.ArgumentParser, default: str | None = DEFAULT_MODEL
) -> None:
    """Adds the options that choose a model. With no `default`, `--model` is required."""
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--model",
        metavar="NAME",
        action=_Models,
        default=default,
        required=default is None,
        help="a Hugging Face name or folder, a GGUF file, or a folder from fstlm train. If it is "
        "repeated, surprisal, score, next and choose run each model in turn and add a first "
        "column, `model`; other commands use the last, with a warning"
        + (" (default: %(default)s)" if default else " (required)"),
    )
    parser.set_defaults(models=None)
    group.add_argument(
        "--revision",
        help="the model's branch, tag or commit on the Hugging Face hub (default: the main branch)",
    )
    group.add_argument(
        "--device",
        help="a PyTorch device, such as cpu or cuda:1, or auto to spread the layers over all GPUs "
        "(default: a GPU if there is one)",
    )
    group.add_argument(
        "--dtype",
        help="the precision: float32, bfloat16, float16, float64, or auto for the checkpoint's "
        "own (default: float32 if it fits in memory)",
    )
    group.add_argument(
        "--trust-remote-code",
        action="store_true",
        help="allow Python code that comes with the checkpoint to run",
    )
    group.add_argument(
        "--ablate",
        metavar="HEADS",
        type=head_names,
        action="extend",
        help="replace the outputs of these attention heads, as in L0H1,L0H5; layers and heads "
        "count from 0 (default: none)",
    )
    group.add_argument(
        "--ablate-with",
        choices=["mean", "zero"],
        help="replace each ablated head's output by its mean over 50 English sentences, or by "
        "zero (default: mean)",
    )


def head_names(text: str) -> list[str]:
    """Parses the names of heads without torch. `fstlm.neural.bloom` checks that they exist."""
    found = list(map(_HEAD.fullmatch, text.upper().replace(",", " ").split()))
    if not found or not all(found):
        raise argparse.ArgumentTypeError(
            f"{text!r:.60} must name heads by layer and number, both from 0, as in L0H1,L0H5"
        )
    return [f"L{int(match[1])}H{int(match[2])}" for match in filter(None, found)]


def sorted_heads(names: Iterable[str]) -> list[str]:
    """Sorts heads and drops repeats, so that a record does not depend on how they were typed."""
    return sorted(set(names), key=lambda name: list(map(int, re.findall("[0-9]+", name))))


def add_model_arguments(
    parser: argparse.ArgumentParser,
    default: str | None = DEFAULT_MODEL,
    *,
    temperature_flag: str = "--temperature",
) -> None:
    """Adds the options that choose a model, its prompt and the settings of its search."""
    add_checkpoint_arguments(parser, default)
    group = parser.add_argument_group("the prompt and the search")
    group.add_argument(
        "--prompt",
        metavar="TEXT",
        help="text that the model sees before every text; it is not scored, and grammars do not "
        "read it (default: none)",
    )
    group.add_argument(
        "--chat",
        action="store_true",
        help="give the prompt as a user's message, in the model's chat template",
    )
    group.add_argument(
        temperature_flag,
        dest="source_temperature",
        metavar="T",
        type=float,
        help="divide the logits of the model's own tokens by T, from 0.01 to 100 (default: 1)",
    )
    group.add_argument(
        "--threshold",
        metavar="T",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="merge or drop a hypothesis if that risks less than this share of the probability. "
        "Lower is more accurate and slower, and 0 is exact. An n-gram model is always exact "
        "(default: %(default)s)",
    )
    group.add_argument(
        "--max-hypotheses",
        metavar="N",
        type=int,
        help="the most hypotheses that the search keeps at a position (default: no limit)",
    )
    group.add_argument(
        "--seed",
        metavar="N",
        type=int,
        help="the random seed. With one, the search merges and drops hypotheses at random, so "
        "that its probabilities are unbiased (default: none)",
    )


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("accuracy and output")
    group.add_argument(
        "--quality",
        action="store_true",
        help="add a column for the standard error, and `dropped` and `merged`: the shares of the "
        "probability that the search dropped and merged",
    )
    group.add_argument(
        "--seeds",
        metavar="N",
        type=int,
        help="average N unbiased runs, at least 2, and add the columns of --quality (default: one "
        "run)",
    )
    group.add_argument(
        "--max-error",
        metavar="BITS",
        type=float,
        help="search each text again until the mean estimated error of its rows is at most this, "
        "and add the column `error_bits`; not with --seed or --seeds (default: search once)",
    )
    add_output_argument(group)


def add_boundary_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--boundary",
        choices=get_args(Boundary),
        default="whitespace",
        help="where a word ends: at whitespace, or, with punctuation, wherever no letter, mark or "
        "digit follows (default: %(default)s)",
    )


def add_output_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=_output,
        help="write the table to this .tsv, .csv, .xlsx or .jsonl file, with a record of the "
        "settings. It is written whole or not at all, and never over an input (default: UTF-8 TSV "
        "on standard output)",
    )


def _output(name: str) -> str | None:
    """Returns None for any name of standard output, which must not be replaced like a file."""
    return None if name in ("-", "/dev/stdout", "/dev/fd/1") else name


def planned_runs(arguments: argparse.Namespace) -> list[Settings]:
    settings = Settings().override(arguments.threshold, arguments.max_hypotheses, arguments.seed)
    return plan_runs(settings, *(getattr(arguments, x, None) for x in ("seeds", "max_error")))


def check_settings(arguments: argparse.Namespace) -> None:
    """Refuses bad settings before the model is loaded."""
    planned_runs(arguments)
    if arguments.source_temperature is not None:
        flag = "--source-temperature" if arguments.command == "sample" else "--temperature"
        check_temperature(arguments.source_temperature, flag)
    if arguments.chat and arguments.prompt is None:
        raise fstlm.Error("--chat needs a --prompt, which becomes the user's message")
    ablation_record(arguments)


def ablation_record(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the record's entries about ablation; there are none if no head is ablated."""
    if arguments.ablate is None:
        if arguments.ablate_with is not None:
            raise fstlm.Error("--ablate-with needs heads; add --ablate, as in --ablate L0H1,L0H5")
        return {}
    return {
        "ablate": sorted_heads(arguments.ablate),
        "ablate_with": arguments.ablate_with or "mean",
    }


def model_files(arguments: argparse.Namespace) -> list[str]:
    """Lists the files of local models, which an output must not overwrite."""
    return [file for name in model_names(arguments) if name for file in _files_of(name)]


def _files_of(model: str) -> list[str]:
    folder = Path(model).expanduser()
    if folder.is_file():
        return [str(folder)]
    # Tables are left out, since an earlier run may have written them there.
    kinds = (".json", ".safetensors", ".bin", ".model", ".jinja")
    found = folder.iterdir() if folder.is_dir() else ()
    return [
        str(path)
        for path in found
        if (path.suffix in kinds or path.name in ("vocab.txt", "merges.txt"))
        and not path.name.endswith(".record.json")
    ]


def model_record(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("model", "dtype", "prompt", "chat", "threshold", "max_hypotheses", "seed", "seeds")
    given = {name: getattr(arguments, name, None) for name in (*names, "max_error")}
    if arguments.source_temperature not in (None, 1):  # older journals have no such key
        given["temperature"] = arguments.source_temperature
    return {"version": fstlm.__version__, **given, **ablation_record(arguments)}


def open_model(arguments: argparse.Namespace, **options: Any) -> fstlm.LanguageModel:
    """Loads the model that `add_checkpoint_arguments` chose. `options` go to `fstlm.load`."""
    if len(model_names(arguments)) > 1:
        warnings.warn(
            f"this command takes one --model, so it uses only the last, {arguments.model!r}",
            stacklevel=1,
        )
    lm = fstlm.load(
        arguments.model,
        device=arguments.device,
        dtype=arguments.dtype,
        revision=arguments.revision,
        trust_remote_code=arguments.trust_remote_code,
        **options,
    )
    if not (ablation := ablation_record(arguments)):
        return lm
    from fstlm.neural.bloom import ablate
    from fstlm.neural.bloom.tokens import SpellingError

    try:
        return ablate(lm, ablation["ablate"], ablation["ablate_with"])
    except SpellingError:
        raise fstlm.Error(
            f"{arguments.model!r} cannot spell the English sentences over which a head's mean is "
            "taken; add --ablate-with zero"
        ) from None


def chosen_model(
    arguments: argparse.Namespace, grammars: Sequence[tuple[str, fstlm.Transducer]] = ()
) -> fstlm.LanguageModel:
    prompt = arguments.prompt
    lm = open_model(
        arguments,
        prompt=[{"role": "user", "content": prompt}] if arguments.chat else prompt,
        temperature=1.0 if arguments.source_temperature is None else arguments.source_temperature,
        threshold=arguments.threshold,
        max_hypotheses=arguments.max_hypotheses,
        seed=arguments.seed,
    )
    for name, transducer in grammars:
        try:
            lm >>= transducer
        except fstlm.Error as error:
            raise fstlm.Error(f"{name}: {error}") from None
    return lm
