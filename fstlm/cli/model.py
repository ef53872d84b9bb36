"""What the commands share about the model, its search and the table that comes out."""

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
    """Keeps the last as `model`, and all as `models`."""

    def __call__(self, _: Any, namespace: argparse.Namespace, value: Any, *__: Any) -> None:
        namespace.model, namespace.models = value, [*(namespace.models or ()), value]


def model_names(arguments: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(arguments.models or [arguments.model]))


def add_checkpoint_arguments(
    parser: argparse.ArgumentParser, default: str | None = DEFAULT_MODEL
) -> None:
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--model",
        metavar="NAME",
        action=_Models,
        default=default,
        required=default is None,
        help="a Hugging Face name, a folder or a GGUF file"
        + (" (default: %(default)s)" if default else ""),
    )
    parser.set_defaults(models=None)
    group.add_argument("--revision", help="a branch, tag or commit on the hub")
    group.add_argument(
        "--device", help="as in PyTorch, or auto for all GPUs (default: a GPU if there is one)"
    )
    group.add_argument("--dtype", help="such as bfloat16 (default: float32 where it fits)")
    group.add_argument(
        "--trust-remote-code", action="store_true", help="run code that comes with the checkpoint"
    )
    group.add_argument(
        "--ablate",
        metavar="HEADS",
        type=head_names,
        action="extend",
        help="replace the outputs of attention heads, such as L0H1,L0H5",
    )
    group.add_argument(
        "--ablate-with", choices=["mean", "zero"], help="what replaces them (default: mean)"
    )


def head_names(text: str) -> list[str]:
    """Checked without loading torch; `fstlm.neural.bloom` checks that the model has them."""
    found = list(map(_HEAD.fullmatch, text.upper().replace(",", " ").split()))
    if not found or not all(found):
        raise argparse.ArgumentTypeError(
            f"{text!r:.60} must name heads by layer and number, both from 0, as in L0H1,L0H5"
        )
    return [f"L{int(match[1])}H{int(match[2])}" for match in filter(None, found)]


def sorted_heads(names: Iterable[str]) -> list[str]:
    """Each once, by layer and number, so that a record does not depend on how they were typed."""
    return sorted(set(names), key=lambda name: list(map(int, re.findall("[0-9]+", name))))


def add_model_arguments(
    parser: argparse.ArgumentParser,
    default: str | None = DEFAULT_MODEL,
    *,
    seed_help: str = "make an unbiased random estimate",
    temperature_flag: str = "--temperature",
    chat_help: str = "give the prompt as a user's message, in the template",
) -> None:
    add_checkpoint_arguments(parser, default)
    group = parser.add_argument_group("the prompt and the search")
    group.add_argument(
        "--prompt", metavar="TEXT", help="comes before every text, and is no part of the output"
    )
    group.add_argument("--chat", action="store_true", help=chat_help)
    group.add_argument(
        temperature_flag,
        dest="source_temperature",
        metavar="T",
        type=float,
        help="divides the logits of the model's tokens (default: 1)",
    )
    group.add_argument(
        "--threshold",
        metavar="T",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="lower is more accurate, and slower (default: %(default)s)",
    )
    group.add_argument(
        "--max-hypotheses", metavar="N", type=int, help="how many the search keeps at a time"
    )
    group.add_argument("--seed", metavar="N", type=int, help=seed_help)


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the table")
    group.add_argument(
        "--quality", action="store_true", help="add the shares of probability dropped and merged"
    )
    group.add_argument(
        "--seeds", metavar="N", type=int, help="average N unbiased runs, and add a standard error"
    )
    group.add_argument(
        "--max-error",
        metavar="BITS",
        type=float,
        help="refine each text until its rows' mean error is this small, and add error_bits",
    )
    add_output_argument(group)


def add_boundary_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--boundary",
        choices=get_args(Boundary),
        default="whitespace",
        help="with punctuation, a word ends wherever no letter, mark or digit follows (default: "
        "%(default)s)",
    )


def add_output_argument(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=_output,
        help="write here: .tsv, .csv, .xlsx or .jsonl",
    )


def _output(name: str) -> str | None:
    """None for standard output, which is never replaced as a file would be."""
    return None if name in ("-", "/dev/stdout", "/dev/fd/1") else name


def planned_runs(arguments: argparse.Namespace) -> list[Settings]:
    settings = Settings().override(arguments.threshold, arguments.max_hypotheses, arguments.seed)
    return plan_runs(settings, *(getattr(arguments, x, None) for x in ("seeds", "max_error")))


def check_settings(arguments: argparse.Namespace) -> None:
    """Refuses bad ones before the model is loaded."""
    planned_runs(arguments)
    if arguments.source_temperature is not None:
        flag = "--source-temperature" if arguments.command == "sample" else "--temperature"
        check_temperature(arguments.source_temperature, flag)
    if arguments.chat and arguments.prompt is None:
        raise fstlm.Error("--chat needs a --prompt, which becomes the user's message")
    ablation_record(arguments)


def ablation_record(arguments: argparse.Namespace) -> dict[str, Any]:
    """Empty for a whole model."""
    if arguments.ablate is None:
        if arguments.ablate_with is not None:
            raise fstlm.Error("--ablate-with needs heads; add --ablate, as in --ablate L0H1,L0H5")
        return {}
    return {
        "ablate": sorted_heads(arguments.ablate),
        "ablate_with": arguments.ablate_with or "mean",
    }


def model_files(arguments: argparse.Namespace) -> list[str]:
    """Inputs too, if a model is a file or a folder."""
    return [file for name in model_names(arguments) if name for file in _files_of(name)]


def _files_of(model: str) -> list[str]:
    folder = Path(model).expanduser()
    if folder.is_file():
        return [str(folder)]
    # Not tables, which an earlier run may have put there.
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
    """What `add_checkpoint_arguments` chooses. The options are those of `fstlm.load`."""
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
