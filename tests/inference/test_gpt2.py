"""The real GPT-2, against plain forward passes."""

import math
import random

import numpy as np
import pynini
import pytest
import torch
from pynini.lib import byte, utf8
from transformers import AutoTokenizer

import fstlm
from fstlm import grammars
from fstlm.inference import policy
from fstlm.model import pipeline_of

PARAGRAPH = (
    "The lighthouse keeper climbed the stairs every evening at dusk. From the top, Mrs. Halloran "
    "could see the ferries leaving Galway, and she counted them without meaning to."
)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="module")
def folded(gpt2):
    return gpt2 >> grammars.lowercase() >> grammars.words()


def plain(lm, ids):
    """Log probabilities after BOS and each of `ids`."""
    with torch.inference_mode():
        logits = pipeline_of(lm).source.model(torch.tensor([[50256, *ids]])).logits[0]
    return logits.double().log_softmax(-1).numpy()


def with_threshold(lm, threshold):
    return fstlm.transduce(lm, utf8.VALID_UTF8_CHAR.star, threshold=threshold)


def test_tree_batches_equal_plain_passes(gpt2):
    source = pipeline_of(gpt2).source
    generator = random.Random(0)
    contexts = [source.start]
    for _ in range(3):
        for _ in range(12):
            parent = generator.choice(contexts[-4:])
            contexts.append(source.extend(parent, generator.randrange(50256)))
        passes = source.counts.passes
        found = dict(source.distributions(generator.sample(contexts[-12:], 5)))
        assert source.counts.passes == passes + 1
        for context, distribution in found.items():
            expected = plain(gpt2, [source.tokenizer.ids[t] for t in context.tokens(99)])[-1]
            assert (
                np.abs(np.log(distribution) - expected[[*source.tokenizer.ids, 50256]]).max() < 1e-3
            )


def test_every_tokenization_is_summed(gpt2, tokenizer):
    vocabulary = tokenizer.get_vocab()

    def tokenizations(text):
        if not text:
            yield []
        for end in range(1, len(text) + 1):
            if text[:end] in vocabulary:
                yield from ([vocabulary[text[:end]], *rest] for rest in tokenizations(text[end:]))

    paths = [[*ids, 50256] for ids in tokenizations("IĠran")]
    terms = [plain(gpt2, ids[:-1])[range(len(ids)), ids].sum() for ids in paths]
    assert len(terms) > 4
    assert with_threshold(gpt2, 0).logprob("I ran") == pytest.approx(
        np.logaddexp.reduce(terms), abs=2e-4
    )


def test_one_tokenization_charges_a_word_for_a_space_that_is_a_token_alone(gpt2, tokenizer):
    ids = tokenizer.encode(text := "He wrote ə")
    assert tokenizer.convert_ids_to_tokens(ids)[2] == "Ġ"
    logprobs, vocabulary = plain(gpt2, ids), tokenizer.get_vocab()
    spaces = [i for token, i in vocabulary.items() if token[0] == "Ġ"]
    others = [i for token, i in vocabulary.items() if token[0] in "ĉĊċČč"] + [50256]
    word = logprobs[range(2, len(ids)), ids[2:]].sum() - np.logaddexp.reduce(logprobs[2, spaces])
    word += np.logaddexp.reduce(logprobs[-1, spaces + others])
    table = gpt2.surprisal(text, one_tokenization=True)
    assert table.one_tokenization_bits[2] == pytest.approx(-word / math.log(2), abs=1e-3)
    assert table.one_tokenization_bits[2] > table.surprisal_bits[2] - 0.01


def test_surprisal_is_close_to_that_of_one_tokenization(gpt2, tokenizer):
    """With the boundary factors of Pimentel and Meister (2024), from one plain pass."""
    ids = tokenizer.encode("If you were to go to the north of the city")
    logprobs = plain(gpt2, ids)
    spaces = [i for token, i in tokenizer.get_vocab().items() if token[0] == "Ġ"]
    others = [i for token, i in tokenizer.get_vocab().items() if token[0] in "ĉĊċČč"] + [50256]
    space = np.logaddexp.reduce(logprobs[:, spaces], axis=1)
    boundary = np.logaddexp.reduce(logprobs[:, spaces + others], axis=1)
    space[0] = 0
    expected = -(logprobs[range(len(ids)), ids] + boundary[1:] - space[:-1]) / math.log(2)
    found = gpt2.surprisal(tokenizer.decode(ids)).surprisal_bits
    assert list(found) == pytest.approx(list(expected), abs=0.01)


def test_defaults_are_close_to_a_wider_search(gpt2, folded):
    wide = with_threshold(gpt2, 3e-5)
    errors = np.abs(gpt2.symbol_logprobs(PARAGRAPH) - wide.symbol_logprobs(PARAGRAPH))
    assert errors.mean() / math.log(2) < 0.003
    wide = with_threshold(folded, 3e-5)
    errors = folded.surprisal(PARAGRAPH).surprisal_bits - wide.surprisal(PARAGRAPH).surprisal_bits
    assert errors.abs().mean() < 0.08


def test_discounting_splits_saves_contexts_and_changes_little(gpt2, monkeypatch):
    source = pipeline_of(gpt2).source

    def cold(rows):
        source.forget()
        before = source.counts.tokens
        bits = gpt2.surprisal(PARAGRAPH, rows=rows).surprisal_bits
        return bits, source.counts.tokens - before

    (words, few), (characters, more) = cold("words"), cold("characters")
    monkeypatch.setattr(policy, "LEAST_SUBWORDS", math.inf)
    all_words, most = cold("words")
    assert few < more < most
    assert few < 0.8 * most
    assert (words - all_words).abs().mean() < 0.002
    assert (characters - cold("characters")[0]).abs().mean() < 0.002


def test_a_low_threshold_undoes_the_shortcuts(gpt2, monkeypatch):
    text = "Mrs. Halloran counted the ferries."
    found = with_threshold(gpt2, 1e-6).surprisal(text).surprisal_bits
    monkeypatch.setattr(policy, "LEAST_SUBWORDS", math.inf)
    without = with_threshold(gpt2, 1e-7).surprisal(text).surprisal_bits
    assert (found - without).abs().max() < 5e-4


def test_contexts_share_passes(gpt2, tokenizer):
    source = pipeline_of(gpt2).source
    source.forget()
    passes, rows = source.counts.passes, source.counts.tokens
    gpt2.surprisal(PARAGRAPH.split(", ") * 2 + [PARAGRAPH])
    assert source.counts.passes - passes <= 8
    assert source.counts.tokens - rows <= 8 * len(tokenizer.encode(PARAGRAPH))


def test_a_text_scores_the_same_alone_and_in_a_batch(folded):
    pipeline_of(folded).source.forget()
    alone = folded.surprisal("Go.").surprisal_bits[0]
    pipeline_of(folded).source.forget()
    assert folded.surprisal([PARAGRAPH, "Go."]).surprisal_bits.iloc[-1] == pytest.approx(
        alone, abs=1e-3
    )


@pytest.mark.filterwarnings("ignore:.*may be far off")
@pytest.mark.parametrize("threshold", [0.3, 1])
def test_no_text_is_impossible(gpt2, folded, threshold):
    texts = [
        "Dr. Szczepanowicz",
        "Die Straßenbahnhaltestelle",
        "我们 喜欢 İ 🦉",
        "see [65] a[b \\",
        b"\xff\xc3 \0 a\r\n\tb",
    ]
    for lm in (with_threshold(gpt2, threshold), with_threshold(folded, threshold)):
        assert np.isfinite(lm.surprisal(texts).surprisal_bits).all()
        assert all(math.isfinite(lm.logprob(lm.transform(text))) for text in texts)


def test_a_grammar_that_changes_its_own_output_needs_no_raw_text(gpt2):
    swap = pynini.string_map([("e", "a"), ("a", "e")])
    rule = pynini.cdrewrite(swap, "", "", utf8.VALID_UTF8_CHAR.star)
    found = (gpt2 >> rule).logprob("Tha cet set.")
    assert found == pytest.approx(gpt2.logprob("The cat sat."), abs=0.01)


def test_what_the_grammar_cannot_write_is_impossible(folded):
    assert folded.prefix_logprob("hello World") == -math.inf
    assert folded.logprob("hello") == -math.inf
    possible = set(folded.next_logprobs("hello "))
    assert possible == {bytes([b]).lower() for b in range(256) if not bytes([b]).isspace()} | {
        fstlm.EOS
    }


def test_next_byte(gpt2):
    following = gpt2.next_logprobs("see https:")
    assert following.top(1)[0][0] == b"/"
    assert len(following) == 257
    assert np.logaddexp.reduce(list(following.values())) == pytest.approx(0)


def test_a_state_continues_inside_a_token(gpt2):
    state = gpt2.start().advance("It was unfortun")
    total = state.prefix_logprob
    for symbol in "ately":
        total += state.next_logprobs()[symbol]
        state = state.advance(symbol)
    assert total == pytest.approx(gpt2.prefix_logprob("It was unfortunately"), abs=0.01)


def test_a_word_excludes_its_extensions(gpt2):
    letters = -gpt2.symbol_logprobs("They rolled out the red car")[-3:].sum() / math.log(2)
    assert gpt2.surprisal("They rolled out the red car").surprisal_bits.iloc[-1] > letters + 5


def test_a_special_token_in_the_text_is_text(gpt2):
    assert len(gpt2.symbol_logprobs("<|endoftext|>")) == 13
    assert gpt2.prefix_logprob("<|endoftext|>") < gpt2.logprob("") - 15


def test_sampling_is_seeded(gpt2):
    sample = gpt2.sample("The", seed=1, max_symbols=8)
    assert sample.startswith(b"The")
    assert sample == gpt2.sample("The", seed=1, max_symbols=8)


def test_a_rewritten_phrase_counts_both_spellings(gpt2):
    rule = pynini.cdrewrite(pynini.cross("for example", "e.g."), "", "", byte.BYTE.star)
    spellings = [gpt2.prefix_logprob(f"Some animals {x}") for x in ("for example", "e.g.")]
    found = (gpt2 >> rule).prefix_logprob("Some animals e.g.")
    assert found == pytest.approx(np.logaddexp(*spellings), abs=0.02)


def test_every_number_counts_when_numbers_are_masked(gpt2):
    other = pynini.difference(byte.BYTE, byte.DIGIT)
    rule = pynini.cdrewrite(
        pynini.cross(byte.DIGIT.plus, "#"), other | "[BOS]", other | "[EOS]", byte.BYTE.star
    )
    masked = gpt2 >> rule
    step = masked.symbol_logprobs("Room # ")[-1]
    assert step == pytest.approx(masked.next_logprobs("Room #")[" "], abs=0.05)


def test_neighbouring_tokens_with_one_output_are_different_sources(gpt2):
    masked = gpt2 >> grammars.mask_digits()
    table = masked.top_sources(masked.transform("7"), 10)
    names = "0123456789"
    masses = np.exp([gpt2.prefix_logprob(digit) for digit in names])
    shares = table.probability / table.probability.sum()  # other scripts have digits too
    found = dict(zip(table.source, shares, strict=True))
    assert found == pytest.approx(dict(zip(names, masses / masses.sum(), strict=True)), abs=1e-5)


def test_stepping_speculates_and_gets_the_same_numbers(gpt2, monkeypatch):
    source, text = pipeline_of(gpt2).source, PARAGRAPH.encode()[:100]

    def step():
        source.forget()
        state, logs, before = gpt2.start(), [], source.counts.passes
        for symbol in text:
            logs.append(state.next_logprobs()[symbol])
            state = state.advance(symbol)
        return logs, (source.counts.passes - before) / len(source.tokenize(text))

    logs, few = step()
    monkeypatch.setattr(source, "spare_contexts", 0)
    plain_logs, many = step()
    assert logs == pytest.approx(plain_logs, abs=1e-3)
    assert few < 2.2 < 3.5 < many


def test_generate_through_the_adapter_speculates(gpt2):
    source, (model, tokenizer) = pipeline_of(gpt2).source, gpt2.to_transformers()
    source.forget()
    before = source.counts.passes
    ids = model.generate(**tokenizer("The united", return_tensors="pt"), max_new_tokens=40)
    tokens = source.tokenize(tokenizer.decode(ids[0], skip_special_tokens=True).encode())
    assert source.counts.passes - before < 2 * len(tokens)


def test_only_masses_leave_the_device(folded):
    source = pipeline_of(folded).source
    source.forget()
    before = source.counts.copied_bytes
    folded.surprisal(PARAGRAPH)
    assert 0 < source.counts.copied_bytes - before < 2000 * len(source.tokenize(PARAGRAPH.encode()))


def test_punctuation_that_leads_no_further_reuses_an_earlier_context(gpt2, monkeypatch):
    source, lm = pipeline_of(gpt2).source, gpt2 >> grammars.treebank()

    def cold():
        source.forget()
        before = source.counts.tokens
        return lm.surprisal(PARAGRAPH).surprisal_bits, source.counts.tokens - before

    bits, few = cold()
    monkeypatch.setattr(policy, "REUSE_RATIO", 0.0)
    plain_bits, many = cold()
    assert few < 0.9 * many
    assert (bits - plain_bits).abs().mean() < 0.003


def test_a_comma_after_a_digit_is_not_scored_like_one_after_a_word(gpt2, monkeypatch):
    lm, text = gpt2 >> grammars.treebank(), "However, they sent the 1 RAR, and later some 20 more."
    bits = lm.surprisal(text).surprisal_bits
    monkeypatch.setattr(policy, "REUSE_RATIO", 0.0)
    assert (bits - lm.surprisal(text).surprisal_bits).abs().max() < 0.01


def test_the_next_byte_may_finish_a_token_that_the_draft_splits_elsewhere(gpt2):
    text = b"a valley that is surrounded by moors"  # ' mo' 'ors', but ' moor' is ' m' 'oor'
    expected = gpt2.symbol_logprobs(text)[-1]
    state = gpt2.start().advance(text[:-6])
    for symbol in text[-6:-1]:
        state.next_logprobs()
        state = state.advance(symbol)
    assert state.next_logprobs()["s"] == pytest.approx(expected, abs=0.2)
