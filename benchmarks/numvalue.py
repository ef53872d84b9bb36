"""Plain, NumeroLogic and NumValue models on generated tasks, with equal steps on equal batches.

python benchmarks/numvalue.py run RESULTS --seed 0 [--variants plain gru]
python benchmarks/numvalue.py report RESULTS
"""

import argparse
import re
import string
from pathlib import Path
from random import Random

import pandas as pd
import torch
from common import timed
from tokenizers import Tokenizer, decoders, models
from torch.nn.functional import cross_entropy
from transformers import PreTrainedTokenizerFast

from fstlm.neural import Schedule, train
from fstlm.neural.model import NeuralModel
from fstlm.neural.numvalue import NumValue, Tasks, grade
from fstlm.neural.numvalue.backbone import new_backbone
from fstlm.neural.tokenizers import END, encode_texts, ends
from fstlm.neural.training import seeded

VARIANTS = ["plain", "numerologic", "mlp", "gru"]
TASKS = [
    *("add/integer", "subtract/integer", "multiply/integer", "mod/integer", "add/float"),
    *("max/integer", "max/float", "max/fraction", "max/scientific"),
    *("get_digit/integer", "to_float/scientific", "to_scientific/integer"),
]
MAX_TOKENS = 20  # of a reply, unless a right one needs more
SETTINGS = ["steps", "digits", "width", "layers", "rate", "problems"]


class Plain(NeuralModel):
    """The backbone alone. It is never stored."""

    _settings = _build = _source = None

    def __init__(self, backbone, tokenizer):
        super().__init__(tokenizer)
        self.backbone = backbone

    def logits(self, ids):
        return self.backbone(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits

    def token_losses(self, batch):
        logits = self.logits(batch.ids).flatten(0, 1)
        return cross_entropy(logits, batch.targets.flatten(), reduction="none")

    def loss(self, batch):
        return self.token_losses(batch).sum() / (batch.targets >= 0).sum()


def with_counts(text):
    """NumeroLogic (Schwartz et al. 2024): `42` is `2:42`, and `3.14` is `1.2:3.14`."""

    def counted(number):
        return re.sub(r"\d+", lambda part: str(len(part[0])), number[0]) + ":" + number[0]

    return re.sub(r"\d[\d./e-]*", counted, text)


class SortedTasks(Tasks):
    """Four batches at a time are sorted by length, which saves a third of the time in padding.

    The order depends only on the seed, so every variant has the same problems in each step.
    """

    def __init__(self, tokenizer, digits, spell):
        super().__init__(tokenizer, digits, TASKS, whole=0)
        self._spell, self._waiting = spell, []

    def draw(self, random, size):
        if not self._waiting:
            own = Random(int(random.integers(1 << 63)))
            pool = [self._training_problem(own) for _ in range(4 * size)]
            pool.sort(key=lambda problem: len(problem.question + problem.answer))
            self._waiting = [pool[k * size : (k + 1) * size] for k in random.permutation(4)]
        return self._batch(self._waiting.pop(), [False] * size)

    def _batch(self, problems, whole):
        spell = self._spell
        spelled = [x._replace(question=spell(x.question), answer=spell(x.answer)) for x in problems]
        return super()._batch(spelled, whole)


def characters():
    """A token for each character of the tasks."""
    tokens = [END, *" %*+-./:=", *string.digits, *string.ascii_lowercase]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=END, eos_token=END)


@torch.no_grad()
def greedy(model, questions, limit=MAX_TOKENS):
    """Each question's likeliest next token until the end, for many questions in a pass."""
    bos, eos = ends(model.tokenizer)
    marker = getattr(model, "_marker", -1)
    groups, replies = {}, {}
    for index, ids in enumerate(encode_texts(model.tokenizer, questions)):
        numbers = model._marking.numbers(ids) if marker >= 0 else {}
        row = [bos, *(j for k, i in enumerate(ids) for j in [marker] * (k in numbers) + [i])]
        groups.setdefault(len(row), []).append((index, row, list(numbers.values())))
    for given, group in groups.items():
        indices, ids = (torch.tensor([entry[k] for entry in group]) for k in (0, 1))
        if marker >= 0:
            table = torch.zeros(*ids.shape, model.backbone.config.hidden_size)
            table[ids == marker] = model._encode([x for entry in group for x in entry[2]])
        while len(ids):
            if marker >= 0:
                logits, hidden = model._run(ids, table[ids == marker])
                logits[ids == marker, marker] = -torch.inf
                table = torch.cat([table, model._project(hidden[:, -1:])], 1)
            else:
                logits = model.logits(ids)
            ids = torch.cat([ids, logits[:, -1:].argmax(2)], 1)
            done = (ids[:, -1] == eos) | (ids.shape[1] - given == limit)
            for index, row in zip(indices[done].tolist(), ids[done, given:], strict=True):
                replies[index] = model.tokenizer.decode(row, skip_special_tokens=True)
            indices, ids = indices[~done], ids[~done]
            if marker >= 0:
                table = table[~done]
    return [replies[index] for index in range(len(questions))]


def run(variant, options):
    tokenizer = characters()
    counted = variant == "numerologic"
    spell = with_counts if counted else str
    tasks = SortedTasks(tokenizer, options.digits, spell)
    with seeded(options.seed):
        backbone = new_backbone(tokenizer, options.width, options.layers, 96)
        if variant in ("mlp", "gru"):
            digits = options.digits + max(options.digits, 2)
            model = NumValue(backbone, tokenizer, encoder=variant, max_digits=digits)
        else:
            model = Plain(backbone, tokenizer)
    schedule = Schedule(
        steps=options.steps, batch_size=32, learning_rate=options.rate, warmup=50, seed=options.seed
    )
    _, seconds = timed(lambda: train(model, tasks, schedule, device="cpu"))
    problems = tasks.test_problems(options.problems)
    longest = 2 + max(len(with_counts(problem.answer)) for problem in problems)  # a space and EOS
    replies = greedy(model, [spell(x.question) for x in problems], max(MAX_TOKENS, longest))
    grades = [
        grade(reply.rpartition(":")[2] if counted else reply, problem.answer)
        for reply, problem in zip(replies, problems, strict=True)
    ]
    table = pd.concat([pd.DataFrame(problems), pd.DataFrame(grades)], axis=1)
    size = sum(weight.numel() for weight in model.parameters())
    print(f"{variant}: exact match {table.exact_match.mean():.3f} after {seconds:.0f} s")
    table = table.assign(**{name: getattr(options, name) for name in SETTINGS})
    return table.assign(
        reply=replies, variant=variant, seed=options.seed, seconds=seconds, parameters=size
    )


def report(folder):
    """Means over problems, then the mean and the standard deviation of those over seeds."""
    table = pd.concat(pd.read_json(path, dtype=False) for path in sorted(folder.glob("*.json")))
    if mixed := [name for name in table.filter(SETTINGS) if table[name].nunique(dropna=False) > 1]:
        raise SystemExit(f"the runs in {folder} differ in --{mixed[0]}; keep them in two folders")
    variants = [variant for variant in VARIANTS if variant in set(table.variant)]

    def row(name, part, measure="exact_match"):
        means = part.groupby(["variant", "seed"])[measure].mean().groupby("variant")
        cells = (f"{means.mean()[x]:.3f} ± {means.std()[x]:.3f}" for x in variants)
        print("|", " | ".join([name, str(len(part.drop_duplicates("question"))), *cells]), "|")

    print("| | Problems |", " | ".join(variants), "|")
    for measure in "exact_match", "digit_match", "length_error", "seconds", "parameters":
        row(measure, table, measure)
    for key in "task", "length", "seed":
        for value, part in table.groupby(key, sort=False):
            row(f"{key} {value}", part)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["run", "report"])
    parser.add_argument("results", type=Path, help="a folder, with a file for each run")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--digits", type=int, default=4)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--rate", type=float, default=4e-3)
    parser.add_argument("--problems", type=int, default=60, help="for each task and length")
    options = parser.parse_args()
    if options.command == "report":
        report(options.results)
        return
    options.results.mkdir(exist_ok=True)
    for variant in options.variants:
        run(variant, options).to_json(options.results / f"{variant}-{options.seed}.json")


if __name__ == "__main__":
    main()
