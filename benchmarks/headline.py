"""Measures again every figure of docs/figures.md, one script after another on one thread.

    python benchmarks/headline.py published.tsv austen.txt wiki.valid.raw stories.tsv

The wide searches take most of the first run. They are kept in `--references` for later ones.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "published", "austen", "wikitext", "stories":
        parser.add_argument(name, help="see the table of data in README.md")
    parser.add_argument("--references", default="build/references")
    given = parser.parse_args()
    Path(given.references).mkdir(parents=True, exist_ok=True)
    prose = [given.published, given.austen, given.wikitext, "--references", given.references]
    for script, *arguments in (
        ["paragraphs.py", *prose],
        ["peers.py", *prose, "--bytes", "300"],
        ["corpus.py", given.stories],
        ["natural_stories.py", given.published],
        ["exact.py", given.wikitext],
        ["compiling.py"],
    ):
        print(f"\n{script}", flush=True)
        command = [sys.executable, str(Path(__file__).with_name(script)), *arguments]
        if status := subprocess.call(command, env=os.environ | {"OMP_NUM_THREADS": "1"}):
            sys.exit(status)


if __name__ == "__main__":
    main()
