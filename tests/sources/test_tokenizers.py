"""Each family of tokenizers, against an enumeration by plain passes and the tokenizer's decode."""

import itertools
import math
from collections import defaultdict

import pynini
import pytest
import torch
from pynini.lib import byte
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizer, PreTrainedTokenizerFast

import fstlm
from fstlm import EOS, grammars
from fstlm.model import pipeline_of
from tests import tiny

MARKERS = ["<s>", "</s>", "<unk>"]


def load(model, tokenizer, unit="byte", threshold=0):
    return fstlm.load(model, tokenizer, unit=unit, threshold=threshold)


def numbered(tokens):
    return {token: i for i, token in enumerate(MARKERS + tokens)}


def fast(model, *, own_bos=False, added=(), bos="<s>", **stages):
    backend = Tokenizer(model)
    for stage, value in stages.items():
        setattr(backend, stage, value)
    if own_bos:
        backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    backend.add_special_tokens(MARKERS)
    backend.add_tokens(list(added))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=bos, eos_token="</s>", unk_token="<unk>"
    )


def sentencepiece_bpe(*, prefix=True):
    """As in Llama 2, or without the prefix as in Gemma."""
    tokens = numbered(["<0x41>", "<0xC3>", "<0xA9>", "▁", "A", "b", "▁A", "▁▁"])
    spaces = normalizers.Replace(" ", "▁")
    stages = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return fast(
        models.BPE(tokens, [("▁", "A"), ("▁", "▁")], unk_token="<unk>", byte_fallback=True),
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), spaces]) if prefix else spaces,
        decoder=decoders.Sequence([*stages, decoders.Strip(" ", 1, 0)] if prefix else stages),
        own_bos=True,
    )


def unigram():
    tokens = numbered(["▁", "a", "b", "▁a", "ab"])
    return fast(
        models.Unigram([(token, -1.0) for token in tokens], 2, False),
        normalizer=normalizers.NFKC(),
        pre_tokenizer=pre_tokenizers.Metaspace(),
        decoder=decoders.Metaspace(),
    )


def word_piece():
    return fast(
        models.WordPiece(numbered(["a", "b", "ab", "##b", "."]), unk_token="<unk>"),
        normalizer=normalizers.BertNormalizer(lowercase=True),
        pre_tokenizer=pre_tokenizers.BertPreTokenizer(),
        decoder=decoders.WordPiece(),
    )


def byte_level(**options):
    return fast(
        models.BPE(numbered(["a", "b", "Ġ", "Ġa", "Ã", "©"]), [("Ġ", "a")]),
        pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoder=decoders.ByteLevel(),
        **options,
    )


def k_mers(tokens, k):
    return fast(
        models.WordLevel(numbered(tokens), unk_token="<unk>"),
        pre_tokenizer=pre_tokenizers.Split(Regex(f".{{{k}}}|."), "isolated"),
    )


def words():
    model = models.WordLevel(numbered(["a", "b", "ab"]), unk_token="<unk>")
    return fast(model, pre_tokenizer=pre_tokenizers.WhitespaceSplit())


class PythonCodons(PreTrainedTokenizer):
    """Like the tokenizers that come with DNA models. It raises at a strange character."""

    def __init__(self):
        self.table = numbered(["A", "T", "G", "ATG", "TGA"])
        super().__init__(bos_token="<s>", eos_token="</s>")

    @property
    def vocab_size(self):
        return len(self.table)

    def get_vocab(self):
        return dict(self.table)

    def _tokenize(self, text):
        chunks = [text[i : i + 3] for i in range(0, len(text), 3)]
        return [x for chunk in chunks for x in ([chunk] if chunk in self.table else chunk)]

    def _convert_token_to_id(self, token):
        return self.table[token]

    def _convert_id_to_token(self, index):
        return list(self.table)[index]


def codons():
    tokenizer = PythonCodons()
    tokenizer.add_special_tokens({"unk_token": "<unk>"})
    return tokenizer


def network(tokenizer, **config):
    """Its logits are wider than the vocabulary."""
    return tiny.network(**{"vocab_size": len(tokenizer) + 3, "eos_token_id": 1} | config)


def enumerate_texts(model, tokenizer, length, decode, opening=(0,)):
    """The probability of each text, over all strings of up to `length` tokens."""
    ordinary = list(range(len(MARKERS), len(tokenizer)))
    texts = defaultdict(float)
    for size in range(length + 1):
        strings = list(itertools.product(ordinary, repeat=size))
        with torch.no_grad():
            logits = model(torch.tensor([[*opening, *ids] for ids in strings])).logits.double()
        steps = logits[:, len(opening) - 1 :, [*ordinary, 1]].log_softmax(-1)
        chosen = torch.tensor([[*(i - len(MARKERS) for i in x), len(ordinary)] for x in strings])
        totals = steps.gather(2, chosen[..., None]).sum((1, 2)).exp().tolist()
        for ids, probability in zip(strings, totals, strict=True):
            texts[decode(list(ids))] += probability
    return texts


# Where a tokenizer's decode is not the text, the third item says what is.
FAMILIES = {
    "byte-level": (byte_level, ["a", " a", "a a", "é", "ba"], None),
    "its own BOS": (lambda: byte_level(own_bos=True), ["a", " ab"], None),
    "added tokens": (lambda: byte_level(added=["  ", "b a"]), ["  a", "b a", "a  "], None),
    "SentencePiece BPE": (sentencepiece_bpe, ["", "A", " A", "  A", "bA", "é", "A b"], None),
    "no dummy prefix": (lambda: sentencepiece_bpe(prefix=False), ["A", " A", "  A", "é"], None),
    "Unigram": (unigram, ["", "a", " a", "  a", "ab", "b a"], None),
    "WordPiece": (word_piece, ["a", "ab", "b", "a b.", ".", "bb"], lambda x: x.removeprefix("##")),
    "words": (words, ["a", "ab", "a b"], None),
    "characters": (lambda: k_mers(list("ACGT"), 1), ["A", "GAT"], lambda x: x.replace(" ", "")),
    "k-mers in Python": (codons, ["ATG", "ATGA", "G"], lambda x: x.replace(" ", "")),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_texts_have_the_probability_of_all_that_decodes_to_them(family):
    make, texts, repair = FAMILIES[family]
    tokenizer = make()
    model = network(tokenizer)
    expected = enumerate_texts(model, tokenizer, 4, lambda x: (repair or str)(tokenizer.decode(x)))
    lm = load(model, tokenizer)
    source = pipeline_of(lm).source
    for text in texts:
        assert lm.logprob(text) == pytest.approx(math.log(expected[text]), abs=1e-4)
        assert sum(map(math.exp, lm.next_logprobs(text).values())) == pytest.approx(1, abs=1e-5)
        assert lm.transform(text) == source.text(source.tokenize(text.encode())) == text.encode()
    assert not source.eos_as_bos


def test_eos_stands_in_for_a_missing_bos_and_the_source_says_so():
    tokenizer = byte_level(bos=None)
    model = network(tokenizer, bos_token_id=None)
    lm = load(model, tokenizer)
    expected = enumerate_texts(model, tokenizer, 2, tokenizer.decode, opening=[1])
    assert lm.logprob(" a") == pytest.approx(math.log(expected[" a"]), abs=1e-4)
    assert pipeline_of(lm).source.eos_as_bos


def test_a_model_with_no_eos_never_ends():
    tokenizer = k_mers(list("ACGT"), 1)
    tokenizer.eos_token = None
    lm = load(network(tokenizer, eos_token_id=None), tokenizer)
    assert set(lm.next_logprobs("GA")) == {b"A", b"C", b"G", b"T"}
    assert lm.logprob("GA") == -math.inf


@pytest.mark.parametrize("unit", ["byte", "token"])
def test_grammars_read_the_text_without_its_dummy_prefix(unit):
    tokenizer = sentencepiece_bpe()
    model = network(tokenizer)
    texts = enumerate_texts(model, tokenizer, 4, tokenizer.decode)
    lm = load(model, tokenizer, unit)
    rule = pynini.cdrewrite(pynini.cross(" ", "b"), "", "", byte.BYTE.star)
    step = fstlm.Transducer.from_step(lambda q, x: (x.replace(b" ", b"b"), q), 0)
    for f in (rule, step):
        assert (lm >> f).transform(" A A") == b"bAbA"
        assert (lm >> f).logprob("bA") == pytest.approx(
            math.log(texts["bA"] + texts[" A"]), abs=1e-4
        )


def test_a_precover_is_of_the_text_without_its_dummy_prefix():
    tokenizer = sentencepiece_bpe()
    model = network(tokenizer)
    texts = enumerate_texts(model, tokenizer, 4, tokenizer.decode)
    partial = fstlm.Transducer(pynini.cross(" A", "x") | pynini.cross("b", "xy"))
    found = partial.precover("x").logprob(load(model, tokenizer))
    assert found == pytest.approx(math.log(texts[" A"] + texts["b"]), abs=1e-4)


def test_words_line_up_after_a_dummy_prefix():
    tokenizer = sentencepiece_bpe()
    lm = load(network(tokenizer), tokenizer) >> grammars.lowercase()
    assert pipeline_of(lm).apply(b"A  bA", {1, 3, 5}) == (list(b"a  ba"), [1, 3, 5])
    for text in ("A bA", " A bA"):
        ends = lm.next_logprobs(text.lower())
        expected = lm.prefix_logprob(text.lower()) - lm.prefix_logprob(text.lower()[:-2])
        expected += math.log(math.exp(ends[" "]) + math.exp(ends[EOS]))
        table = lm.surprisal(text)
        assert list(table.word) == ["A", "bA"]
        assert table.surprisal_bits[1] == pytest.approx(-expected / math.log(2), abs=1e-4)


def test_drafts_are_the_tokenizers_own_tokens():
    tokenizer = sentencepiece_bpe()
    lm = load(network(tokenizer), tokenizer, "token")
    for text in ("A", " A", "bA Ab é"):
        assert list(lm.transform(text)) == tokenizer.tokenize(text)
    source = pipeline_of(lm).source
    assert [source.vocabulary.names[t] for t in source.tokenize_rest(b"A A")] == ["A", "▁A"]


def test_a_prefix_may_end_inside_a_token_of_six_bases():
    tokens = ["".join(bases) for bases in itertools.product("ACGT", repeat=6)]
    tokenizer = k_mers(tokens, 6)
    model = network(tokenizer)
    first = tokenizer.convert_tokens_to_ids("ATGGCC")
    with torch.no_grad():
        logits = model(torch.tensor([[0, first]])).logits[0].double()
    steps = logits[:, [*range(3, 3 + 4096), 1]].softmax(-1)
    expected = (
        steps[0, first - 3] * steps[1, [i for i, x in enumerate(tokens) if x[0] == "A"]].sum()
    )
    lm = load(model, tokenizer, threshold=1e-3)
    assert lm.prefix_logprob("ATGGCCA") == pytest.approx(math.log(expected), abs=1e-4)
    assert lm.logprob("ATGGCCA") == lm.prefix_logprob("ATGN") == -math.inf
    with pytest.raises(fstlm.Error, match="'N', at byte 9"):
        pipeline_of(lm).require_spelling(b"ATGGCCATGNCC")
    with pytest.raises(fstlm.Error, match=r"'A', the end of the text, which stops inside a token"):
        pipeline_of(lm).require_spelling(b"ATGGCCA")


def test_a_long_sequence_is_spelled_across_the_cuts_made_for_the_tokenizer():
    tokenizer = k_mers(["ACGTA"], 5)
    lm = load(network(tokenizer), tokenizer, "token")
    assert lm.transform("ACGTA" * 4000) == ("ACGTA",) * 4000


def test_byt5_tokens_are_bytes():
    tokenizer = ByT5Tokenizer()
    model = network(tokenizer, bos_token_id=None)
    ids = tokenizer.encode("é a")
    with torch.no_grad():
        logits = model(torch.tensor([[1, *ids[:-1]]])).logits[0].double()
    logits[:, [0, 2, *range(259, logits.shape[1])]] = -math.inf
    expected = logits.log_softmax(-1)[range(len(ids)), ids].sum()
    lm = load(model, tokenizer)
    assert lm.logprob("é a") == pytest.approx(float(expected), abs=1e-4)
    assert len(lm.next_logprobs("</s>")) == 257
    assert len(pipeline_of(lm).source.tokenize(b"</s>\xff")) == 5


@pytest.mark.parametrize(
    ("make", "text", "message"),
    [
        (sentencepiece_bpe, "A bz", "'z', at byte 3"),
        (sentencepiece_bpe, "bè", "'è', at byte 1"),
        (unigram, "ａ", "'ａ', at byte 0"),
        (word_piece, "a A", "'A', at byte 2"),
        (word_piece, " a", "' ', at byte 0"),
        (word_piece, "a\nb", r"'\\n', at byte 1"),
        (codons, "ATGN", "'N', at byte 3"),
        (byte_level, "a<unk>", "'<', at byte 1"),
    ],
)
def test_a_character_with_no_spelling_is_named(make, text, message):
    tokenizer = make()
    lm = load(network(tokenizer), tokenizer, threshold=1e-3)
    assert lm.logprob(text) == -math.inf
    with pytest.raises(fstlm.Error, match=f"cannot spell {message}"):
        pipeline_of(lm).require_spelling(text.encode())


@pytest.mark.parametrize("name", ["google-bert/bert-base-cased", "FacebookAI/xlm-roberta-base"])
def test_real_tokenizers(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = network(tokenizer, hidden_size=2, bos_token_id=None, eos_token_id=None)
    source = pipeline_of(load(model, tokenizer)).source
    text = "Owls hunt in Zürich, unflappably."
    read = source.tokenizer
    assert read.opening + [
        read.ids[t] for t in source.tokenize(text.encode())
    ] + read.eos == tokenizer.encode(text)
    assert (source.dummy_prefix, source.eos_as_bos) == (True, False)
