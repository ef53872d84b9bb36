#!/usr/bin/env bash
# Installs fstlm into a new environment outside the checkout, and runs it with and without Pynini.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

case "${1:-}" in
wheel) # built from the sdist, so that a file missing from either shows
    "$root/.venv/bin/python" -m build --outdir . "$root" >build.log
    package=$(echo ./*.whl) ;;
sdist)
    "$root/.venv/bin/python" -m build --sdist --outdir . "$root" >build.log
    package=$(echo ./*.tar.gz) ;;
git) package="git+file://$root" ;;
*) echo "usage: $0 wheel|sdist|git" >&2; exit 2 ;;
esac
"$root/.venv/bin/python" -m venv env
env/bin/pip install --quiet --no-compile --constraint "$root/constraints.txt" "$package"

text="The horse raced past the barn fell."
env/bin/fstlm surprisal --text "$text" --grammar treebank | tee with.tsv
test "$(tail -n +2 with.tsv | cut -f 3 | xargs)" = "${text%.} ."

env/bin/pip uninstall --quiet --yes pynini
env/bin/fstlm surprisal --text "$text" --grammar treebank | cmp - with.tsv
env/bin/python - <<'PYTHON'
import importlib.util
import pkgutil

import fstlm
from fstlm.corpus.grammar_files import NAMES, open_grammar

assert not any(map(importlib.util.find_spec, ["pynini", "grammars", "neural"]))
for module in pkgutil.walk_packages(fstlm.__path__, "fstlm."):
    try:
        if module.name != "fstlm.__main__":
            importlib.import_module(module.name)
    except ModuleNotFoundError as error:  # for want of an extra
        assert error.name in ("dask", "distributed", "hypothesis", "llama_cpp", "lm_eval"), error
for name in NAMES:
    assert open_grammar(name)("ATG"), name
PYTHON
touch rule.fst
if env/bin/fstlm inspect rule.fst 2>error.txt; then exit 1; fi
grep conda-forge error.txt
if env/bin/fstlm surprisal --text "$text" --workers 2 2>error.txt; then exit 1; fi
grep "pip install" error.txt
echo "the $1 installs, and runs without Pynini"
