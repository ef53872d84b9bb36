"""Train a model, and write a folder that --model and fstlm.load take."""

import argparse

from fstlm.cli.train import hici, multihash, ngram, numvalue

_KINDS = {"ngram": ngram, "multihash": multihash, "hici": hici, "numvalue": numvalue}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    for name, module in _KINDS.items():
        about = module.__doc__
        kind = kinds.add_parser(name, help=about, description=about, allow_abbrev=False)
        kind.add_argument("-o", "--output", metavar="DIR", required=True, help="the model's folder")
        module.add_arguments(kind)


def run(arguments: argparse.Namespace) -> None:
    _KINDS[arguments.kind].run(arguments)
