"""Naming an option in a message."""


def flag(name: str) -> str:
    """As it is typed, from its name in argparse's namespace."""
    return "--" + name.replace("_", "-")
