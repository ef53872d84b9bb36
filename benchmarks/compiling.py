"""What compiling adds to a run: the first time, later, for several workers at once, and read-only.

python benchmarks/compiling.py
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import fstlm

WORKERS = 3
PROGRAM = """
import time
import fstlm

lm = fstlm.fit_ngram(["abab"], 2)
start = time.process_time()
lm.logprob("ab")
print(time.process_time() - start)
"""


def install(folder: Path) -> None:
    """A copy of the package that has never run."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fstlm.__file__).parent, folder / "fstlm", ignore=ignore)


def report(name: str, folder: Path, count: int = 1, **environment: str) -> None:
    options = {"cwd": folder, "env": os.environ | environment, "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    start = time.perf_counter()
    runs = [subprocess.Popen([sys.executable, "-c", PROGRAM], **options) for _ in range(count)]
    outputs = [run.communicate() for run in runs]
    if any(run.returncode for run in runs):
        sys.exit(f"{name} failed: {outputs}")
    first = max(float(output) for output, _ in outputs)
    print(f"{name}: {first:.2f} s for the first search, {time.perf_counter() - start:.1f} s in all")
    print(*(f"    {line}\n" for line in outputs[0][1].splitlines()), sep="", end="", flush=True)


def main() -> None:
    os.environ.pop("NUMBA_CACHE_DIR", None)
    with TemporaryDirectory() as temporary:
        plain, shared, fixed, home = (Path(temporary, name) for name in "abcd")
        install(plain)
        report("The first run", plain)
        report("A later run", plain)
        install(shared)
        report(f"{WORKERS} first runs at once", shared, WORKERS)
        report("A run after those", shared)
        install(fixed)
        for package in fixed.rglob("__init__.py"):
            package.with_name("__pycache__").touch()  # so that not even root can write there
        report("A read-only install", fixed, XDG_CACHE_HOME=str(home))
        report("The same again", fixed, XDG_CACHE_HOME=str(home))


if __name__ == "__main__":
    main()
