"""NumValue's two forms beside a plain model, on integer addition and comparison, and on prose.

    python benchmarks/numvalue.py sums RESULTS [--seeds 0 1 2 3 4]
    python benchmarks/numvalue.py prose RESULTS wiki.valid.raw wiki.test.raw [--models ...]
    python benchmarks/numvalue.py report RESULTS

With one seed, every model starts from the same backbone and takes the same batches.
"""

import argparse
import re
import string
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from common import CLOCK, read_paragraphs
from scipy import stats
from tokenizers import Tokenizer, decoders, models
from torch.nn.functional import cross_entropy
from transformers import PreTrainedTokenizerFast

import fstlm
from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import Data, in_rows
from fstlm.neural.model import IGNORE, NeuralModel
from fstlm.neural.numvalue import NumValue, Tasks, grade
from fstlm.neural.numvalue.backbone import new_backbone
from fstlm.neural.tokenizers import END, encode_texts, ends
from fstlm.neural.training import seeded

MODELS = ["plain", "closing-gru", "published-gru", "published-mlp"]
TASKS, DIGITS, ROW = ["add/integer", "max/integer"], 3, 64


class Plain(NeuralModel):
    """The backbone alone. It is never stored."""

    _kind = _format = _settings = _build = _source = None

    def __init__(self, backbone, tokenizer):
        super().__init__(tokenizer)
        self.backbone = backbone

    def logits(self, ids):
        return self.backbone(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits

    def token_losses(self, batch):
        logits = self.logits(batch.ids).flatten(0, 1)
        losses = cross_entropy(logits, batch.targets.flatten(), reduction="none")
        return losses.view_as(batch.targets)

    def loss(self, batch):
        return self.token_losses(batch).sum() / (batch.targets != IGNORE).sum()


class Measured(Data):
    """Takes a measure at each of the loop's reports, with the seconds of training so far."""

    def __init__(self, data, measure):
        self._data, self._measure, self.digest = data, measure, data.digest
        self.rows, self._steps, self._started = [], 0, CLOCK()

    def draw(self, random, size):
        self._steps += 1
        return self._data.draw(random, size)

    def held_out(self, size):
        paused = CLOCK()
        self.rows.append({"step": self._steps, "seconds": paused - self._started} | self._measure())
        self._started += CLOCK() - paused
        yield next(self._data.held_out(1))


def make(name, tokenizer, positions, seed):
    with seeded(seed):
        backbone = new_backbone(tokenizer, 64, 2, positions)
        if name == "plain":
            return Plain(backbone, tokenizer)
        form, encoder = name.split("-")
        return NumValue(backbone, tokenizer, form=form, encoder=encoder, max_digits=20)


def characters():
    """A token for each character of the tasks."""
    tokens = [END, *" +=", *string.digits, *"max"]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=END, eos_token=END)


@torch.no_grad()
def greedy(model, questions, limit=DIGITS + 4):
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
        table = torch.zeros(*ids.shape, model.backbone.config.hidden_size)
        if marker >= 0:
            table[ids == marker] = model._encode([x for entry in group for x in entry[2]])
        while len(ids):
            if marker >= 0:
                logits, hidden = model._run(ids, table[ids == marker])
                logits[ids == marker, marker] = -torch.inf
            else:
                logits = model.logits(ids)
            ids = torch.cat([ids, logits[:, -1:].argmax(2)], 1)
            done = (ids[:, -1] == eos) | (ids.shape[1] - given == limit)
            if getattr(model, "_form", None) == "published":
                table = torch.cat([table, model._project(hidden[:, -1:])], 1)
            else:  # a closing marker ends the answer
                table = torch.cat([table, table[:, -1:]], 1)
                done |= ids[:, -1] == marker
            for index, row in zip(indices[done].tolist(), ids[done, given:], strict=True):
                replies[index] = model.tokenizer.decode(row, skip_special_tokens=True)
            indices, ids, table = indices[~done], ids[~done], table[~done]
    return [replies[index] for index in range(len(questions))]


def check_decoding(model, questions):
    lm = fstlm.load(model, unit="token")
    for question, reply in zip(questions, greedy(model, questions), strict=True):
        tokens = lm.with_prompt(question).sample(top_k=1, max_symbols=DIGITS + 4)
        if "".join(tokens).replace("<num>", "") != reply:
            raise SystemExit(f"after {question!r} the source writes {tokens}, and not {reply!r}")


def sums(name, seed, options):
    """Exact match after a question as the prompt, and the loss of a whole line as a text."""
    tokenizer = characters()
    model, tasks = make(name, tokenizer, 32, seed), Tasks(tokenizer, DIGITS, TASKS)
    problems = [x for x in tasks.test_problems(250) if x.length > 1]  # one digit leaves too few
    whole = tasks._batch(problems, [True] * len(problems))

    def measure():
        replies = greedy(model, [problem.question for problem in problems])
        right = pd.Series(
            grade(x, y.answer).exact_match for x, y in zip(replies, problems, strict=True)
        )
        by_task = right.groupby([problem.task.partition("/")[0] for problem in problems]).mean()
        nats = model.token_losses(whole).sum().item() / len(problems)
        return {"exact match": right.mean(), **by_task, "nats a line": nats}

    data = Measured(tasks, measure)
    rate = options.rate or 3e-3
    schedule = Schedule(
        steps=options.steps or 5000, batch_size=32, learning_rate=rate, warmup=50, seed=seed
    )
    train(model, data, schedule, device="cpu")
    if name != "plain":
        check_decoding(model, [problem.question for problem in problems[::50]])
    return data.rows


def prose(name, seed, options):
    """Only sentences that hold a number are trained on and scored. A digit is a token."""
    trained, held = (
        [
            x
            for line in read_paragraphs(path)
            for x in re.split(r"(?<=\.) ", line)
            if re.search(r"\d", x)
        ]
        for path in options.files
    )
    tokenizer = learn_tokenizer([re.sub(r"\d", "", text) for text in trained], 1024)
    model, (bos, eos) = make(name, tokenizer, 2 * ROW, seed), ends(tokenizer)
    tokens = [i for ids in encode_texts(tokenizer, held) for i in [*ids, eos]][: 400 * ROW]
    digits = torch.tensor(tokenizer.convert_tokens_to_ids(list(string.digits)))
    corpus = Corpus(trained, tokenizer, ROW, held[:1])
    data = Measured(corpus, dict)
    rate = options.rate or 3e-3
    train(
        model,
        data,
        Schedule(steps=options.steps or 800, learning_rate=rate, seed=seed),
        device="cpu",
    )
    with torch.no_grad():
        losses = torch.cat([model.token_losses(x).flatten() for x in in_rows(tokens, bos, ROW, 50)])
    of_digits = losses[torch.isin(torch.tensor(tokens), digits)]
    return [
        data.rows[-1]
        | {"nats a token": losses.mean().item(), "nats a digit": of_digits.mean().item()}
    ]


def difference(table, name, measure):
    """From the plain model with the same seed: the mean and its 95% interval, by Student's t."""
    values = table.pivot(index="seed", columns="model", values=measure)
    gaps = (values[name] - values["plain"]).dropna()
    return f"{gaps.mean():+.3f} ± {stats.t.ppf(0.975, len(gaps) - 1) * gaps.sem():.3f}"


def at_seconds(table, seconds):
    """Each run's exact match after so much training, between its measures."""
    runs = table.groupby(["model", "seed"])
    found = runs.apply(lambda run: np.interp(seconds, [0, *run.seconds], [0, *run["exact match"]]))
    return found.rename("exact match").reset_index()


def plot(table, path):
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fstlm"}
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
    for name, runs in table.groupby("model"):
        steps = runs.groupby("step", as_index=False)
        mean, error = steps[["seconds", "exact match"]].mean(), steps["exact match"].sem()
        for axes, x in zip(panels, ["step", "seconds"], strict=True):
            axes.errorbar(mean[x], mean["exact match"], error["exact match"], label=name)
            axes.set(xlabel=x)
    panels[0].set(ylabel="exact match")
    panels[1].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def report(folder):
    def show(label, table, measure):
        means = table.groupby("model")[measure].mean()
        cells = [f"{means[x]:.3f} ({difference(table, x, measure)})" for x in names[1:]]
        print("|", " | ".join([label, f"{means['plain']:.3f}", *cells]), "|")

    for experiment in "sums", "prose":
        if not (paths := sorted(folder.glob(f"{experiment}-*.json"))):
            continue
        table = pd.concat(map(pd.read_json, paths))
        names = sorted(set(table.model), key=lambda name: (name != "plain", name))
        print(f"\n| {experiment}, {table.seed.nunique()} seeds |", " | ".join(names), "|")
        last = table[table.step == table.step.max()]
        for measure in table.columns.drop(["model", "seed", "step"]):
            show(measure, last, measure)
        if experiment == "sums":
            seconds = last.groupby("model").seconds.mean().min()
            show(f"exact match after {seconds:.0f} s", at_seconds(table, seconds), "exact match")
            plot(table, folder / "numvalue.svg")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["sums", "prose", "report"])
    parser.add_argument("results", type=Path, help="a folder, with a file for each run")
    parser.add_argument("files", nargs="*", help="the prose to train on, and that to score")
    parser.add_argument("--models", nargs="+", default=MODELS, help="plain, or FORM-ENCODER")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--rate", type=float)
    options = parser.parse_args()
    if options.command == "report":
        report(options.results)
        return
    torch.set_flush_denormal(True)
    options.results.mkdir(exist_ok=True)
    for seed in options.seeds:
        for name in options.models:
            rows = {"sums": sums, "prose": prose}[options.command](name, seed, options)
            table = pd.DataFrame(rows).assign(model=name, seed=seed)
            table.to_json(options.results / f"{options.command}-{name}-{seed}.json")
            print(table.round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
