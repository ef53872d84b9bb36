"""Whether real tokenizers' own tokens spell each line of some files, as the tokenizer decodes them.

    python benchmarks/spellings.py FILE ...

A line is scored `as typed`, or `respaced` as the tokenizer has it, or gets a `warning`, or is
`refused`. It is `wrong` if fstlm spells the tokenizer's ids otherwise than the tokenizer decodes
them, spaces beside Chinese characters apart, or would score other tokens without a word.
"""

import re
import sys
from collections import Counter
from pathlib import Path

from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import fstlm
from fstlm.model import pipeline_of

NAMES = [
    "openai-community/gpt2",
    "EleutherAI/pythia-160m",
    "HuggingFaceTB/SmolLM2-135M",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-multilingual-cased",
]
CHINESE = "[\u3000-\u9fff\uff00-\uffef]"


def outcome(lm: fstlm.LanguageModel, line: str) -> str:
    pipeline = pipeline_of(lm)
    ours, data = pipeline.source.tokenizer, line.encode()
    ids = ours.original.encode(line, add_special_tokens=False)
    decoded = ours.original.decode(ids)
    if ours.spacing.unspaced:
        decoded = re.sub(f" (?={CHINESE})|(?<={CHINESE}) ", "", decoded)
    if not ours.unknown & {*ids} and ours.reading(data) != decoded.encode():
        return "wrong"
    try:
        tokens = pipeline.require_spelling(data)
    except fstlm.Error:
        return "refused"
    if pipeline.misreading(data, "the line", raw=True):
        return "warning"
    if [ours.ids[token] for token in tokens] != ids:
        return "wrong"
    return "as typed" if lm.transform(line) == data else "respaced"


def main() -> None:
    files = [Path(path) for path in sys.argv[1:]] or sys.exit(__doc__)
    print("| Tokenizer |", " | ".join(file.stem for file in files), "|")
    for name in NAMES:
        tokenizer = AutoTokenizer.from_pretrained(name)
        config = AutoConfig.for_model(
            "gpt2", vocab_size=len(tokenizer), n_embd=2, n_head=1, n_layer=1
        )
        lm, cells = fstlm.load(AutoModelForCausalLM.from_config(config), tokenizer), []
        for file in files:
            lines = filter(None, map(str.strip, file.read_text("utf-8").splitlines()))
            counts = Counter(outcome(lm, line) for line in lines)
            cells.append(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
