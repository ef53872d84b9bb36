"""The options of a long job."""

import argparse
import importlib.util
import os
import re

from fstlm.corpus.jobs import check_resume
from fstlm.corpus.tasks import JobOptions
from fstlm.errors import Error

_ADDRESS = re.compile(r"(?:\w+://)?(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})")


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("long jobs")
    group.add_argument(
        "--resume",
        action="store_true",
        help="continue an interrupted run from the journal beside the output file, or start one "
        "if there is no journal; needs -o",
    )
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        metavar="N",
        type=int,
        help="score in N processes, each with its own copy of the model; needs Dask (default: "
        "only this process)",
    )
    where.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="score on a running Dask cluster, whose address is like tcp://node:8786",
    )


def job_options(arguments: argparse.Namespace) -> JobOptions:
    """Returns the job's options. Call it early, to refuse bad ones before anything is loaded."""
    workers, scheduler = arguments.workers, arguments.scheduler
    options = JobOptions(resume=arguments.resume, workers=workers, scheduler=scheduler)
    check_resume(options, getattr(arguments, "output", None))
    most = 4 * (os.cpu_count() or 1)  # more is probably a typo, and would exhaust the memory
    if workers is not None and not 1 <= workers <= most:
        raise Error(f"--workers {workers} must be from 1 to {most}, which is four for each core")
    if scheduler is not None:
        match = _ADDRESS.fullmatch(scheduler)
        if match is None or not 0 < int(match[1]) < 2**16:
            raise Error(f"--scheduler {scheduler!r:.80} must be an address like tcp://node:8786")
    if (workers, scheduler) != (None, None) and importlib.util.find_spec("distributed") is None:
        flag = "--scheduler" if workers is None else "--workers"
        raise Error(f"{flag} needs Dask; install it with: pip install 'dask[distributed]'")
    return options
