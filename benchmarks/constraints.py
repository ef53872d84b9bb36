"""Constrained generation: choices, JSON from a chat model, and dates beside other samplers.

    OMP_NUM_THREADS=1 python benchmarks/constraints.py [--part choices|json|dates]...

The prompts are model-written. The `json` part needs outlines-core and jsonschema.
"""

import argparse
import calendar
import json
import statistics
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from common import MODEL, stock, timed

import fstlm
from fstlm.model import pipeline_of

PARTS = ("choices", "json", "dates")
QUESTIONS = {
    "Question: Which city is the capital of France? Answer:": "Paris Lyon Mars Marseille",
    "The review said that the film was long, loud and dull. Its tone was": (
        "negative positive neutral mixed"
    ),
    "Which gas do plants take from the air? A. oxygen B. carbon dioxide C. helium D. neon. The "
    "answer is": "A B C D",
}
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REQUEST = "Invent a person. Reply with JSON on one line, with the keys name, age and city."
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "city": {"type": "string", "maxLength": 30},
    },
    "required": ["name", "age", "city"],
}
# The second year makes one date far likelier than the text before it does.
DATED = [("The ship was lost on", 1941), ("It all began on", 2001)]
MONTHS = calendar.month_name[1:]


def cold(lm: fstlm.LanguageModel, work: Callable[[], Any]) -> tuple[Any, float, int, int]:
    """The result, the seconds, the passes and the tokens run."""
    source = pipeline_of(lm).source
    source.forget()
    passes, tokens = source.counts.passes, source.counts.tokens
    return *timed(work), source.counts.passes - passes, source.counts.tokens - tokens


def choices(lm: fstlm.LanguageModel) -> None:
    for prefix, listed in QUESTIONS.items():
        options = listed.split()
        ask = partial(lm.choices, prefix=prefix, raw=True)
        ask(options)  # builds the tables
        one = statistics.mean(cold(lm, partial(ask, [option]))[1] for option in options)
        four = statistics.median(cold(lm, partial(ask, options))[1] for _ in range(3))
        print(f"{listed}: {four:.2f} s, {four / one:.2f} times one option")


def json_samples(count: int) -> None:
    import jsonschema

    lm = fstlm.load(CHAT_MODEL, prompt=[{"role": "user", "content": REQUEST}], device="cpu")
    lm.sample_matches("[A-Z]")  # builds the tables
    pattern, source = fstlm.json_pattern(SCHEMA), pipeline_of(lm).source
    samples, seconds, passes, _ = cold(lm, lambda: lm.sample_matches(pattern, "", count, seed=0))
    for sample in samples:
        jsonschema.validate(json.loads(sample), SCHEMA)
    length = round(statistics.mean(len(source.tokenize(sample)) for sample in samples))
    chat = source.tokenizer.render([{"role": "user", "content": REQUEST}], unfinished=False)
    ids = torch.tensor([source.tokenizer.encode(chat, markup=True)])
    options = {"min_new_tokens": length, "max_new_tokens": length, "do_sample": True}
    generate = partial(stock(CHAT_MODEL).generate, ids, **options)
    free = statistics.median(timed(generate)[1] for _ in range(3))
    print(
        f"{count} valid samples, {len(set(samples))} different, in {passes} passes; each takes "
        f"{seconds / count:.2f} s, {seconds / count / free:.2f} times generate's {length} tokens"
    )


def by_tokens(
    lm: fstlm.LanguageModel, prefix: str, texts: list[str], count: int, *, masks: bool
) -> list[str]:
    """Token masking, or else plain rejection, which gives up on a text once it cannot match.

    Both evaluate each context once, for all the texts that come to it.
    """
    source, generator = pipeline_of(lm).source, np.random.default_rng(0)
    data, dates = source.vocabulary.data, {date.encode() for date in texts}
    numbers = {spelled: token for token, spelled in enumerate(data)}

    @cache
    def allowed(text: bytes) -> list[int]:
        rests = [date[len(text) :] for date in dates if date.startswith(text)]
        pieces = {rest[:end] for rest in rests for end in range(1, len(rest) + 1)}
        return sorted(numbers[piece] for piece in pieces if piece in numbers)

    context = source.start
    for token in source.tokenize(prefix.encode()):
        context = source.extend(context, token)
    live, samples = {context: (b"", count)}, []
    while live:
        paths, live = live, {}
        for context, row in source.distributions(list(paths)):
            text, copies = paths[context]
            p = row[allowed(text)].astype(np.float64)
            p = p / p.sum() if masks else np.append(p, max(1 - p.sum(), 0))
            for token, n in zip(allowed(text), generator.multinomial(copies, p), strict=False):
                if text + data[token] in dates:
                    samples += [(text + data[token]).decode()] * n
                elif n:
                    live[source.extend(context, token)] = text + data[token], n
    return samples


def dates(lm: fstlm.LanguageModel, prefix: str, year: int, count: int) -> None:
    texts = [f" {month} {day}, {year}" for month in MONTHS for day in range(1, 32)]
    pattern = rf" ({'|'.join(MONTHS)}) ([1-9]|[12][0-9]|3[01]), {year}"
    table = lm.score([prefix + date for date in texts], end=False)
    exact = np.exp(table.logprob_nats.to_numpy() - lm.prefix_logprob(prefix))
    chance, exact = exact.sum(), exact / exact.sum()

    def distances(samples: list[str]) -> np.ndarray:
        """Total variation, of the months and of the dates."""
        counts = Counter(samples)
        gaps = np.array([counts[date] for date in texts]) / len(samples) - exact
        return np.array([abs(gaps.reshape(12, 31).sum(1)).sum() / 2, abs(gaps).sum() / 2])

    def ours() -> list[str]:
        found = lm.sample_matches(pattern, prefix, count, seed=0)
        return [sample.decode().removeprefix(prefix) for sample in found]

    generator, tries = np.random.default_rng(0), round(count / chance)
    floor = np.mean([distances(generator.choice(texts, count, p=exact)) for _ in range(200)], 0)
    print(f"the pattern has probability {chance:.2g}; {count} exact draws are {floor.round(2)} off")
    samplers = {
        "fstlm": ours,
        "token masking": partial(by_tokens, lm, prefix, texts, count, masks=True),
        f"plain rejection of {tries:,} texts": partial(
            by_tokens, lm, prefix, texts, tries, masks=False
        ),
    }
    for name, sampler in samplers.items():
        samples, seconds, passes, tokens = cold(lm, sampler)
        print(
            f"{name}: {len(samples)} samples, {distances(samples).round(2)} off, {seconds:.1f} s; "
            f"{passes / len(samples):.3f} passes and {tokens / len(samples):.1f} tokens a sample"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="run only these")
    parser.add_argument("--count", type=int, help="samples (default: 50 of JSON, and 1,000 dates)")
    arguments = parser.parse_args()
    parts = arguments.part or PARTS
    lm = fstlm.load(MODEL, device="cpu")
    if "choices" in parts:
        choices(lm)
    for prefix, year in DATED if "dates" in parts else ():
        dates(lm, prefix, year, arguments.count or 1000)
    if "json" in parts:
        json_samples(arguments.count or 50)


if __name__ == "__main__":
    main()
