"""A package, so that folders such as `grammars` and `corpus` shadow no other module."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
