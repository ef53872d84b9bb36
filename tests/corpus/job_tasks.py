"""A task for the tests of jobs, and a small command that runs it."""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import fstlm
from fstlm import cli
from fstlm.cli.jobs import add_job_arguments, job_options
from fstlm.corpus.jobs import run_job
from fstlm.corpus.tasks import JobOptions
from fstlm.storage import replace_file
from tests import ROOT


@dataclass(frozen=True)
class Lengths:
    """Gives each text's length. Some texts are orders, and `folder` keeps a log of the work."""

    folder: str
    loading: str = ""

    def start(self):
        self.log("loads", os.getpid())
        self.obey(self.loading)
        return self.score

    def score(self, texts, progress):
        for text in texts:
            self.obey(text)
            if text.startswith("slow"):
                progress(len(text) // 4)
                time.sleep(1.1)
                progress(len(text) // 4)
                self.wait_for("go")
            self.log("scored", text)
            yield len(text)

    def obey(self, text):
        once = Path(self.folder, "died")
        if text == "die" or (text == "die once" and not once.exists()):
            once.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        elif text == "refuse":
            raise fstlm.Error("no such word\nand more detail")
        elif text == "crash":
            raise ZeroDivisionError("division by zero")
        elif text == "warn":
            warnings.warn("an odd\nword", RuntimeWarning, stacklevel=1)
        elif text == "meet":
            until(lambda: len(self.read("loads")) >= 2)
        elif text == "wait":
            self.wait_for("go")

    def wait_for(self, name):
        until(Path(self.folder, name).exists)

    def log(self, name, value):
        with open(Path(self.folder, name), "a") as file:
            file.write(f"{value}\n")

    def read(self, name):
        path = Path(self.folder, name)
        return path.read_text().splitlines() if path.exists() else []


@dataclass(frozen=True)
class Surprisals(Lengths):
    """With a real model."""

    def start(self):
        super().start()
        lm = bigram()

        def score(texts):
            for text in texts:
                self.obey(text)
                yield lm.surprisal(text)["surprisal_bits"].tolist()

        return score


def bigram():
    return fstlm.fit_ngram(["the old owl hunts", "died once in 1234567890"], order=2)


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def job(task, texts, output=None, fingerprint=None, **options):
    return run_job(
        task,
        iter(texts),
        size=len,
        total=sum(map(len, texts)),
        count=len(texts),
        fingerprint=fingerprint or {"model": "lengths"},
        output=output and str(output),
        options=JobOptions(**options),
    )


def results_of(*arguments, **keywords):
    with job(*arguments, **keywords) as results:
        return list(results)


def command(folder, texts, *flags):
    """Starts this file as a command, in a process group of its own as a shell would."""
    Path(folder, "texts.json").write_text(json.dumps(texts))
    return subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"from {__name__} import main; main()",
            "lengths",
            *flags,
        ],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def add_arguments(parser: argparse.ArgumentParser):
    add_job_arguments(parser)
    parser.add_argument("--output", default="out.json")
    parser.add_argument("--disk", type=int)


def run(arguments):
    options = job_options(arguments)
    texts = json.loads(Path("texts.json").read_text())
    if arguments.disk:
        resource.setrlimit(resource.RLIMIT_FSIZE, (arguments.disk, arguments.disk))
    with job(Lengths(os.getcwd()), texts, arguments.output, **vars(options)) as results:
        replace_file(arguments.output, json.dumps(list(results)).encode())


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    cli._COMMANDS["lengths"] = sys.modules[__name__]
    sys.exit(cli.main())
