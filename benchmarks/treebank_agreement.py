"""How often `grammars.treebank()` gives exactly the units of NLTK's `TreebankWordTokenizer`.

python benchmarks/treebank_agreement.py FILE [FILE ...]
"""

import argparse
import re
from pathlib import Path

from nltk.tokenize import PunktSentenceTokenizer, TreebankWordTokenizer

from fstlm import grammars

SHOWN = 5  # disagreements for each row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="UTF-8 prose")
    arguments = parser.parse_args()
    f, reference = grammars.treebank(), TreebankWordTokenizer()
    # Untrained, so it needs no download. A wrong cut still gives both sides the same input.
    splitter = PunktSentenceTokenizer()
    print("file", "texts", "count", "agree", "share", sep="\t")
    for path in arguments.files:
        # Line breaks inside a paragraph stay, since the rules tell them from spaces.
        paragraphs = [p for p in re.split(r"\n\s*\n", path.read_text("utf-8")) if p.strip()]
        if not paragraphs:
            parser.error(f"{path} holds no text")
        sentences = [s for paragraph in paragraphs for s in splitter.tokenize(paragraph)]
        for kind, texts in (("sentences", sentences), ("paragraphs", paragraphs)):
            wrong = [
                text
                for text in texts
                if f(text) != "".join(f"{unit} " for unit in reference.tokenize(text)).encode()
            ]
            agree = len(texts) - len(wrong)
            print(path.name, kind, len(texts), agree, f"{agree / len(texts):.3%}", sep="\t")
            for text in wrong[:SHOWN]:
                print(f"  differs: {text!r}")


if __name__ == "__main__":
    main()
