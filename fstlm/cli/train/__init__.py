"""Train a model, and write a folder that --model and fstlm.load take.

Run `fstlm train KIND --help` for the options of each kind of model.
"""

import argparse

from fstlm.cli.parsing import add_command
from fstlm.cli.train import hici, multihash, ngram, numvalue

_KINDS = {"ngram": ngram, "multihash": multihash, "hici": hici, "numvalue": numvalue}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    for name, module in _KINDS.items():
        kind = add_command(kinds, name, module.__doc__)
        kind.add_argument(
            "-o",
            "--output",
            metavar="DIR",
            required=True,
            help="the folder to write the model to (required)",
        )
        module.add_arguments(kind)


def run(arguments: argparse.Namespace) -> None:
    _KINDS[arguments.kind].run(arguments)
