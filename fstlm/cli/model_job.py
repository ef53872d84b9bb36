"""Running a command's work as a long job, with each of its models in turn, into one table."""

import argparse
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from fstlm.cli.grammar import Grammars
from fstlm.cli.jobs import job_options
from fstlm.cli.model import model_names
from fstlm.cli.task import ModelTask, Work, task_arguments
from fstlm.corpus.jobs import run_job
from fstlm.corpus.tables import write_table
from fstlm.corpus.tasks import Item, Result
from fstlm.errors import Error
from fstlm.loading import require_found

Cells: TypeAlias = Sequence[Any]

_WEIGHTS = (".safetensors", ".bin", ".gguf")


@dataclass
class ModelJob:
    """The work that each model of a command is to do.

    Attributes:
        work: Turns items into results.
        items: Returns the items, from the first each time that it is called.
        size: Returns the size of an item, for the progress bar.
        total: The sum of the items' sizes.
        count: The number of items.
        settings: Everything else that the results depend on.
        record: Further entries for the table's record. More may be added while rows are written.
    """

    work: Work
    items: Callable[[], Iterable[Item]]
    size: Callable[[Item], int]
    total: int
    count: int
    settings: dict[str, Any]
    record: dict[str, Any]

    def write(
        self,
        arguments: argparse.Namespace,
        grammars: Grammars,
        columns: Sequence[str],
        rows: Callable[[str, Iterator[Result]], Iterable[Cells]],
        afterwards: Callable[[], None] = lambda: None,
        *,
        progress: bool = True,
    ) -> None:
        """Runs the job, and writes its table.

        `rows` turns a model's name and results into rows. `afterwards` runs once the table is
        written, but before the journal is removed.
        """
        names, options = model_names(arguments), replace(job_options(arguments), progress=progress)
        several = len(names) > 1
        if several:
            _check_several(arguments, columns)
            self.settings["model"] = names
        fingerprint = self.settings | {"revision": arguments.revision, "weights": _weights(names)}
        here = options.workers is None and options.scheduler is None
        task = ModelTask(
            task_arguments(arguments),
            self.work,
            json.dumps(fingerprint),
            grammars if here else None,
        )
        numbered = ([number, item] for number in range(len(names)) for item in self.items())
        sources = _Sources()
        with run_job(
            task,
            numbered if several else self.items(),
            size=(lambda item: self.size(item[1])) if several else self.size,
            total=self.total * len(names),
            count=self.count * len(names),
            fingerprint=fingerprint,
            output=arguments.output,
            options=options,
            check=sources.check,
        ) as results:
            first = next(results)  # so that a model which cannot be loaded leaves no header
            values = (value for _, value in chain([first], results))
            record = self.settings | self.record

            def written() -> Iterator[Cells]:
                for name in names:
                    own = rows(name, islice(values, self.count))
                    yield from ([name, *row] for row in own) if several else own
                next(values, None)  # lets the job finish
                record.update(self.record | sources.record(names))

            write_table(arguments.output, ["model"] * several + [*columns], written(), record)
            afterwards()


def _check_several(arguments: argparse.Namespace, columns: Sequence[str]) -> None:
    """Checks all the models now, or a wrong name would fail only after the others had run."""
    if "model" in (column.strip().casefold() for column in columns):
        raise Error("the table has a column 'model' already, and one would be added; rename it")
    for name in model_names(arguments) if arguments.scheduler is None else ():
        require_found(name, arguments.revision, trust_remote_code=arguments.trust_remote_code)


def _weights(names: Sequence[str]) -> dict[str, Any]:
    """Returns the size and time of each file of weights. They change if a model is retrained."""
    found = {}
    for name in names:
        path = Path(os.path.expanduser(name))
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.suffix.lower() in _WEIGHTS and file.exists():
                key = file.name if len(names) == 1 else str(file)
                found[key] = [file.stat().st_size, int(file.stat().st_mtime)]
    return found


class _Sources:
    """Checks that all the results for one model name came from the same model.

    After a pause or on another machine, a name may stand for other weights, and the same arguments
    for another device or precision.
    """

    def __init__(self) -> None:
        self._first: dict[int, dict[str, Any]] = {}

    def check(self, result: Result) -> bool:
        """Returns whether a result is well formed. Raises if its model is not the first one's."""
        match result:
            case [dict(record), list()]:
                first = self._first.setdefault(record.get("number", 0), record)
            case _:
                return False
        if "device" not in first and record.get("device") not in (None, "cpu"):
            warnings.warn(
                "the journal does not say on which device and in which precision its texts were "
                "scored; on a GPU the default was the checkpoint's own, so they may be less exact "
                "than the rest",
                RuntimeWarning,
                stacklevel=1,
            )
        first.update(record | first)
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
        return True

    def record(self, names: Sequence[str]) -> dict[str, Any]:
        if len(names) == 1:
            return self._first[0]
        own = ({"model": name} | self._first[number] for number, name in enumerate(names))
        return {"models": [{x: y for x, y in each.items() if x != "number"} for each in own]}
