"""Masses that a network sums on its device, against plain passes and sums in Python."""

import math
import random
from itertools import accumulate

import numpy as np
import pytest
import torch

import fstlm
from fstlm.model import pipeline_of
from fstlm.sources import sizes
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.source import Queries
from fstlm.sources.torch_source import Evaluated, TorchSource
from fstlm.sources.vocabulary import Vocabulary
from tests import tiny
from tests.sources.test_queries import expected_masses, random_queries

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]
SIZES = {
    "cpu": sizes.CPU,
    "gpu": sizes.gpu_sizes(),
    "starved": sizes.CPU._replace(key_bytes=0, logprob_bytes=0, pass_tokens=3),
    "small rows": sizes.CPU._replace(key_bytes=0, logprob_bytes=999, pass_tokens=20, token_cost=0),
    "small round rows": sizes.gpu_sizes()._replace(
        key_bytes=0, pass_tokens=20, token_cost=0, gather_cost=1
    ),
}


class TableSource(TorchSource):
    """After the token t its logits are row t of a table. The last id is excluded."""

    def __init__(self, table, ends=2, chosen=sizes.CPU):
        count = table.shape[1] - ends - 1
        names = [f"{i:05}" for i in range(count)]
        shuffled = random.Random(0).sample(range(count + ends), count + ends)
        self.table, self.ids, self.ends = table, shuffled[:count], shuffled[count:]
        vocabulary = Vocabulary(names, [name.encode() for name in names], "byte")
        super().__init__(vocabulary, Columns("table", self.ids, self.ends), chosen)
        self.contexts = [self.extend(self.start, token) for token in range(len(table))]

    def _logits(self, contexts):
        self.counts.add_pass(len(contexts))
        yield Evaluated(list(contexts), self.table[[context.token for context in contexts]])

    def expected(self, index):
        row = self.table[index].tolist()
        logits = [row[i] for i in self.ids + self.ends]
        top = max(logits)
        total = math.fsum(math.exp(x - top) for x in logits)
        found = [max(math.exp(x - top) / total, 1e-300) * (x > -1e8) for x in logits]
        return [*found[: len(self.ids)], sum(found[len(self.ids) :])]


def table(width, spread, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    logits = torch.rand(9, width, generator=generator) * spread - 100
    logits[:, -1] = math.nan
    return logits.to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [1, 4, 100])
@pytest.mark.parametrize(
    ("width", "ends", "spread", "masked"),
    [
        (6, 1, 5, 0),
        (33, 0, 70, 0),
        (1026, 2, 70, 0),
        (3300, 1, 20, -math.inf),
        (3300, 1, 900, -1e9),
    ],
)
def test_masses_of_any_ranges(width, ends, spread, masked, rows, device):
    logits = table(width, spread, device)
    if masked:
        logits[::2, :3000] = masked
    chosen = sizes.CPU._replace(logprob_bytes=rows * 5 * width, softmax_bytes=15 * width)
    source, generator = TableSource(logits, ends, chosen), random.Random(0)
    expected = [source.expected(index) for index in range(9)]
    for _ in range(4):  # the later calls find some of their contexts cached
        asked = generator.sample(range(9), 6)
        contexts = [source.contexts[index] for index in asked]
        queries = random_queries(contexts, source.vocabulary.eos + 1, generator, slots=100)
        masses = expected_masses(queries, [expected[index] for index in asked])
        assert list(source.log_masses(queries)) == pytest.approx(masses, rel=3e-7, abs=1e-5)
    found = dict(source.distributions(source.contexts))
    for context, row in zip(source.contexts, expected, strict=True):
        np.testing.assert_allclose(found[context], row, rtol=2e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_a_cached_context_costs_no_pass_and_only_answers_are_copied(device):
    source = TableSource(table(3300, 20, device))
    queries = random_queries(source.contexts, source.vocabulary.eos + 1, random.Random(0))
    assert not any(map(source.is_cached, source.contexts))
    first = source.log_masses(queries)
    assert all(map(source.is_cached, source.contexts))
    assert source.counts.copied_bytes < 4 * queries.size + 32
    assert list(source.log_masses(queries)) == list(first)
    list(source.distributions(source.contexts))
    assert source.counts.passes == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [0, 5, 500])
def test_top_tokens_are_possible_and_best_first(count, device):
    logits = table(200, 20, device)
    logits[:, :100] = -math.inf
    source = TableSource(logits)
    row = source.expected(3)
    expected = sorted((t for t in range(30, 198) if row[t]), key=lambda t: -row[t])[:count]
    tokens, logs = source.top_tokens(source.contexts[3], 30, 198, count)
    assert list(tokens) == expected
    assert list(logs) == pytest.approx([math.log(row[t]) for t in expected], abs=1e-5)


@pytest.mark.parametrize(
    ("columns", "value", "message"),
    [(7, math.nan, "logit nan"), (7, math.inf, "logit inf"), (..., -math.inf, "no probability")],
)
def test_logits_that_give_no_distribution_are_refused(columns, value, message):
    logits = table(50, 5)
    logits[2][columns] = value
    source = TableSource(logits)
    with pytest.raises(fstlm.Error, match=message):
        list(source.distributions(source.contexts))
    assert not source.is_cached(source.contexts[2])


def test_distributions_survive_other_calls_in_between():
    source = TableSource(table(50, 5), chosen=sizes.CPU._replace(logprob_bytes=600))
    for context, found in source.distributions(source.contexts[:5]):
        source.top_tokens(source.contexts[8 - context.token % 4], 0, 9, 1)
        source.top_tokens(source.contexts[5 + context.token % 4], 0, 9, 1)
        np.testing.assert_allclose(found, source.expected(context.token), rtol=1e-5)


def plain(model, source, context, opening):
    ids = [*opening, *(source.tokenizer.ids[t] for t in context.tokens(context.depth))]
    with torch.no_grad():
        logits = model(torch.tensor([ids], device=model.device)).logits[0, -1]
    *ordinary, a, b = logits[[*source.tokenizer.ids, 1, 2]].double().softmax(0).tolist()
    return [*ordinary, a + b]


def chain(source, context, tokens):
    return list(accumulate(tokens, source.extend, initial=context))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("chosen", SIZES)
@pytest.mark.parametrize(("architecture", "prompt"), [("gpt2", []), ("llama", [7, 6, 5, 5])])
def test_texts_in_one_call_equal_plain_passes(architecture, prompt, chosen, device):
    """The texts share prefixes, outgrow the window, and evict each other's keys."""
    model = tiny.network(architecture, max_position_embeddings=32).to(device)
    source = pipeline_of(fstlm.load(model, tiny.byte_level(), prompt=prompt)).source
    source.resize(SIZES[chosen])
    generator = random.Random(0)
    texts = [[source.start] for _ in range(5)]
    for _ in range(8):
        asked = {}
        for number in generator.sample(range(5), 4):
            for _ in range(2):
                tokens = generator.choices(range(5), k=generator.randrange(9))
                texts[number] += chain(source, generator.choice(texts[number][-4:]), tokens)
            asked |= dict.fromkeys(generator.choices(texts[number][-20:], k=4), 10 * number)
        queries = random_queries(list(asked), 6, generator, slots=100)
        queries = queries._replace(texts=np.array(list(asked.values())))
        rows = [plain(model, source, context, [0, *prompt]) for context in asked]
        expected = expected_masses(queries, rows)
        assert list(source.log_masses(queries)) == pytest.approx(expected, abs=2e-4)


def mask_shapes(lengths, chosen):
    """Of the passes for texts that have only BOS in common."""
    model, shapes = tiny.network("gpt2", max_position_embeddings=512), []
    source = pipeline_of(fstlm.load(model, tiny.byte_level())).source
    source.resize(chosen)
    model.register_forward_pre_hook(
        lambda _, __, inputs: shapes.append(tuple(inputs["attention_mask"].shape)), with_kwargs=True
    )
    ends = [chain(source, source.start, [k] * n)[-1] for k, n in enumerate(lengths)]
    texts = np.arange(len(ends))
    source.log_masses(Queries(ends, texts, *[np.zeros(0, np.int64)] * 4, 0))
    return shapes


def test_on_a_gpu_each_text_has_a_row_and_sees_only_its_own_keys():
    assert mask_shapes([500, 490, 505, 480], SIZES["gpu"]) == [(4, 1, 512, 512)]
    assert mask_shapes([450, 511, 470, 460], SIZES["gpu"]) == [(4, 1, 512, 512)]


def test_a_cpu_pads_only_where_that_saves_time():
    assert mask_shapes([101], sizes.CPU) == [(1, 1, 102, 102)]
    assert mask_shapes([23, 2, 5], sizes.CPU) == [(1, 1, 31, 31)]
    assert mask_shapes([200, 201], sizes.CPU) == [(2, 1, 201, 202)]


def test_the_logits_of_a_pass_are_bounded():
    shapes = mask_shapes([99], sizes.CPU._replace(pass_bytes=40 * 4 * 11))  # 11 logits a token
    assert [shape[2] for shape in shapes] == [40, 40, 20]


@NO_GPU
def test_a_model_that_is_moved_gets_its_new_devices_sizes():
    model = tiny.network("gpt2")
    lm = fstlm.load(model, tiny.byte_level())
    before = lm.logprob("ab a")
    model.cuda()
    assert lm.logprob("ab a") == pytest.approx(before, abs=1e-3)
    assert pipeline_of(lm).source.batch_size > sizes.CPU.batch_size
