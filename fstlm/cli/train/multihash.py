"""Train a multihash model."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None: ...


def run(arguments: argparse.Namespace) -> None: ...
