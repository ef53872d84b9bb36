"""The part of `fstlm surprisal` that runs where the model is: here, or on each worker."""

import argparse
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fstlm.cli.grammar import Grammars, add_grammar_option, chosen_grammars
from fstlm.cli.model import add_model_arguments, chosen_model
from fstlm.corpus.grammar_files import is_built_in
from fstlm.corpus.tasks import Item, Result
from fstlm.errors import Error
from fstlm.model import pipeline_of, settings_of
from fstlm.scoring.cutting import Passage
from fstlm.scoring.measures import Measures, Scorer, source_record

_WEIGHTS = (".safetensors", ".bin", ".gguf")


@dataclass(frozen=True)
class SurprisalTask:
    """An item is a `Passage`, and a result the source's record with the passage's values."""

    arguments: str  # in JSON, those that choose the model and the grammars
    measures: Measures
    files: str  # tells their versions apart, for a worker that outlives one job
    opened: Grammars | None = field(default=None, compare=False)  # if it stays in this process

    def start(self) -> Callable[..., Iterator[Result]]:
        arguments = argparse.Namespace(**json.loads(self.arguments))
        grammars = chosen_grammars(arguments) if self.opened is None else self.opened
        lm = chosen_model(arguments, grammars)
        scorer = Scorer(pipeline_of(lm), settings_of(lm), self.measures)
        record = source_record(scorer.pipeline)

        def score(items: Iterable[Item], progress: Callable[[int], object]) -> Iterator[Result]:
            passages = (Passage(*item) for item in items)
            return ([record, scored] for scored in scorer.score(passages, progress))

        return score


class OneModel:
    """Refuses a result that another model gave than the first.

    After a pause or on another machine, a name may stand for other weights, and the same arguments
    for another device or precision.
    """

    def __init__(self) -> None:
        self._first: dict[str, Any] = {}

    def __call__(self, result: Result) -> None:
        record, _ = result
        is_older = self._first and "device" not in self._first
        if is_older and record.get("device") not in (None, "cpu"):
            warnings.warn(
                "the journal does not say on which device and in which precision its texts were "
                "scored; on a GPU the default was the checkpoint's own, so they may be less exact "
                "than the rest",
                RuntimeWarning,
                stacklevel=1,
            )
        self._first = first = record | self._first
        for key in (key for key in record if record[key] != first[key]):
            if key not in ("device", "dtype"):
                raise Error(
                    f"some texts were scored by revision {first['revision']} of the model, and "
                    f"others by {record['revision']}; pass --revision, and start again"
                )
            raise Error(
                f"some texts were scored with the {key} {first[key]}, and now it is {record[key]}; "
                f"resume with --{key} {first[key]}, or delete the journal to start again"
            )


def task_arguments(arguments: argparse.Namespace) -> str:
    parser = argparse.ArgumentParser()
    add_model_arguments(parser)
    add_grammar_option(parser)
    chosen = {name: getattr(arguments, name) for name in vars(parser.parse_args([]))}
    if arguments.scheduler is not None:  # its workers were started in another folder
        chosen["grammar"] = [x if is_built_in(x) else os.path.abspath(x) for x in arguments.grammar]
        if os.path.exists(arguments.model):
            chosen["model"] = os.path.abspath(arguments.model)
    return json.dumps(chosen)


def weights(model: str) -> dict[str, Any]:
    """The size and time of the files of weights, which change if it is trained again."""
    folder = Path(os.path.expanduser(model))
    files = sorted(folder.iterdir()) if folder.is_dir() else [folder]
    return {
        file.name: [file.stat().st_size, int(file.stat().st_mtime)]
        for file in files
        if file.suffix.lower() in _WEIGHTS and file.exists()
    }
