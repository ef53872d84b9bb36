"""The part of a command that runs where the model is: in this process, or on each worker."""

import argparse
import gc
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol, TypeAlias

from fstlm.cli.grammar import Grammars, add_grammar_option, chosen_grammars
from fstlm.cli.model import add_model_arguments, chosen_model, model_names
from fstlm.corpus.grammar_files import is_built_in
from fstlm.corpus.tasks import Handler, Item, Result
from fstlm.model import LanguageModel, pipeline_of
from fstlm.scoring.measures import source_record

Progress: TypeAlias = Callable[[int], object]


class Work(Protocol):
    """What a command does with a model. It is small and picklable."""

    def __call__(
        self, lm: LanguageModel, items: Iterable[Item], progress: Progress
    ) -> Iterator[Result]: ...


@dataclass(frozen=True)
class ModelTask:
    """Loads the models and runs the work. A result is a pair of the model's record and a value.

    With several models, an item is a pair of a model's number and the work's own item. Only one
    model at a time is in memory.
    """

    arguments: str  # from `task_arguments`
    work: Work
    files: str  # identifies the files' versions, for a worker that outlives one job
    opened: Grammars | None = field(default=None, compare=False)  # if it runs in this process

    def start(self) -> Handler:
        arguments = argparse.Namespace(**json.loads(self.arguments))
        grammars = chosen_grammars(arguments) if self.opened is None else self.opened
        names = model_names(arguments)

        @lru_cache(1)
        def model(number: int) -> LanguageModel:
            if model.cache_info().currsize:  # free it before the next takes memory of its own
                model.cache_clear()
                gc.collect()
            own = vars(arguments) | {"model": names[number], "models": None}
            return chosen_model(argparse.Namespace(**own), grammars)

        def results(number: int, items: Iterable[Item], progress: Progress) -> Iterator[Result]:
            record: dict[str, Any] = source_record(pipeline_of(model(number)))
            if len(names) > 1:
                record["number"] = number
            return ([record, result] for result in self.work(model(number), items, progress))

        def handle(items: Iterable[Item], progress: Progress) -> Iterator[Result]:
            if len(names) == 1:
                yield from results(0, items, progress)
                return
            for number, own in groupby(items, itemgetter(0)):
                yield from results(number, map(itemgetter(1), own), progress)

        if len(names) == 1:
            model(0)
        return handle


def task_arguments(arguments: argparse.Namespace) -> str:
    """Returns, as JSON, the arguments that choose the models and the grammars."""
    parser = argparse.ArgumentParser()
    add_model_arguments(parser)
    add_grammar_option(parser)
    chosen = {name: getattr(arguments, name) for name in vars(parser.parse_args([]))}
    if arguments.scheduler is not None:  # its workers were started in another folder
        chosen["grammar"] = [x if is_built_in(x) else os.path.abspath(x) for x in arguments.grammar]
        names = model_names(arguments)
        chosen["models"] = [os.path.abspath(x) if os.path.exists(x) else x for x in names]
    return json.dumps(chosen)
