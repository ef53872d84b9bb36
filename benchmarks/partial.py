"""From loading a partial, weighted grammar to its first results behind GPT-2.

python benchmarks/partial.py FILE.fst ...
"""

import sys

import pynini
from common import MODEL, timed

import fstlm

TEXT = "He came 21st of 324 runners in 2019 and won $5.50, or so he told his 2 sisters."


def first_score(lm: fstlm.LanguageModel, path: str) -> fstlm.LanguageModel:
    f = fstlm.Transducer(pynini.Fst.read(path)).cheapest().make_total(whole_words=True)
    model = lm >> f
    model.score(TEXT)
    return model


def main() -> None:
    lm = fstlm.load(MODEL, device="cpu")
    lm.score("Imports and first calls are not timed.")
    _, unit = timed(lambda: lm.surprisal(TEXT))
    print(f"surprisal with no grammar: {unit:.2f} s")
    for path in sys.argv[1:]:
        model, seconds = timed(lambda path=path: first_score(lm, path))
        _, more = timed(lambda model=model: model.surprisal(TEXT))
        print(f"{path}: scored after {seconds:.1f} s, {seconds / unit:.0f} times that;", end=" ")
        print(f"surprisal in {more:.1f} s more\n    {model.transform(TEXT).decode()}", flush=True)


if __name__ == "__main__":
    main()
