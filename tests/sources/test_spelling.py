"""The tokenizer's own tokens spell the text, or else the user is told where they do not.

A network is trained on the one text, whose right cost is then at most that of those tokens.
"""

import base64
import json
import math
import random
import warnings

import pytest
import torch
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers
from transformers import (
    AutoTokenizer,
    BertTokenizer,
    BlenderbotSmallTokenizer,
    GPTNeoXJapaneseTokenizer,
)

import fstlm
from fstlm import grammars
from fstlm.inference.pipeline import Pipeline
from fstlm.model import pipeline_of
from fstlm.sources.edits import edited, moved, respacing
from fstlm.sources.spacing import Spacing
from tests import tiny
from tests.sources.test_tokenizers import (
    enumerate_texts,
    fast,
    network,
    numbered,
    sentencepiece_bpe,
    unigram,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def trained(tokenizer, text):
    """A model that has learnt the text, and the bits of the tokenizer's own tokens for it."""
    first = tokenizer.cls_token_id if tokenizer.bos_token is None else tokenizer.bos_token_id
    last = tokenizer.sep_token_id if tokenizer.eos_token is None else tokenizer.eos_token_id
    ids = torch.tensor([[first, *tokenizer.encode(text, add_special_tokens=False), last]])
    model = tiny.network(vocab_size=len(tokenizer), bos_token_id=first, eos_token_id=last)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    bits = model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) / math.log(2)
    assert bits < 0.2
    return fstlm.load(model, tokenizer), bits


def bert(_):
    characters = "小猫喜欢睡觉私好きがは"
    pieces = [*characters, "。", "，", "1", "cat", "well", "known", "-", ".", "ねこ"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *(f"##{x}" for x in pieces)]
    return BertTokenizer({token: i for i, token in enumerate(tokens)}, strip_accents=False)


def llama_2(token):
    pieces = ["▁", *"wesagoZrb", "▁w", "▁we", "▁s", "▁sa", "▁saw", "▁g", "▁go"]
    merges = [(piece[:-1], piece[-1]) for piece in pieces if len(piece) > 1]
    stages = [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    return fast(
        models.BPE(numbered(pieces), merges, unk_token="<unk>"),
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        decoder=decoders.Sequence(stages),
        added=[token],
    )


def byte_level(token):
    return fast(
        models.BPE(numbered(["Ġ", *"wesagoZrb"]), []),
        pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoder=decoders.ByteLevel(),
        added=[token],
    )


def word_ends(_=None):
    tokens = numbered(["a", "b", "a</w>", "b</w>", "ab</w>", ".</w>"])
    return fast(
        models.BPE(tokens, [("a", "b</w>")], unk_token="<unk>", end_of_word_suffix="</w>"),
        pre_tokenizer=pre_tokenizers.BertPreTokenizer(),
        decoder=decoders.BPEDecoder(),
    )


def tidy_word_ends(_=None):
    tokenizer = word_ends()
    tokenizer.clean_up_tokenization_spaces = True
    tokenizer.clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output = True
    return tokenizer


def continuations(folder):
    tokens = ["__start__", "__end__", "__unk__", "__null__", "a", "b", "ab", "a@@", "b@@"]
    (folder / "vocab.json").write_text(json.dumps({x: i for i, x in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\na b</w>\n")
    return BlenderbotSmallTokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))


CASES = {
    "Chinese": (bert, "小猫喜欢睡觉。"),
    "Chinese among Latin": (bert, "cat小猫1，well known猫"),
    "Japanese": (bert, "私はねこが好き。"),
    "added to Llama 2": (lambda _: llama_2("Zorb"), "we saw Zorb go"),
    "added, taking a space before": (
        lambda _: byte_level(AddedToken("Zorb", lstrip=True)),
        "we saw Zorb go",
    ),
    "added, taking both": (
        lambda _: byte_level(AddedToken("Zorb", lstrip=True, rstrip=True)),
        "we saw Zorb go",
    ),
    "</w>": (word_ends, "ab ba a ."),
    "</w>, tidied": (tidy_word_ends, "ab ba. a."),
    "@@": (continuations, "ab bba a"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_learnt_text_costs_no_more_than_its_own_tokens(case, tmp_path):
    make, text = CASES[case]
    lm, bits = trained(make(tmp_path), text)
    for model in (lm, lm >> grammars.mask_digits(runs=True) if "1" not in text else lm):
        assert -model.logprob(text) / math.log(2) <= bits + 1e-3
        assert -model.score(text).logprob_nats[0] / math.log(2) <= bits + 1e-3
        table = model.surprisal(text, one_tokenization=True)
        assert list(table.word) == text.split()
        assert max(table.surprisal_bits.max(), table.one_tokenization_bits.max()) <= bits + 1e-3
    assert lm.sample(temperature=0) == lm.sample(seed=0) == text.encode()
    assert lm.top_sources(text, 1, end=True).source[0] == text


@pytest.mark.parametrize(
    ("make", "text", "written"),
    [
        (bert, "小猫 喜欢 睡觉 。", "小猫喜欢睡觉。"),
        (bert, "well-known  cat .", "well - known cat."),
        (word_ends, "ab. a", "ab . a"),
        (lambda _: byte_level(AddedToken("Zorb", lstrip=True)), "Zorb go", " Zorb go"),
        (lambda _: byte_level(AddedToken("Zorb", rstrip=True)), "we saw Zorb", "we saw Zorb "),
        (lambda _: llama_2(AddedToken("Zorb", normalized=False)), "we Zorb go", "we Zorb  go"),
    ],
)
def test_a_raw_text_takes_the_spaces_that_its_tokens_spell(make, text, written, tmp_path):
    lm, bits = trained(make(tmp_path), text)
    with warnings.catch_warnings(action="ignore" if "Zorb" in text else "error"):
        expected = lm.logprob(written)  # that tokenizer would add a space to this too
    for model in (lm, lm >> grammars.mask_digits()):
        assert model.transform(text) == written.encode()
        assert model.score(text).logprob_nats[0] == pytest.approx(expected, abs=1e-3)
        table = model.surprisal(text, one_tokenization=True)
        assert list(table.word) == text.split()
        assert list(table.one_tokenization_bits) == pytest.approx(table.surprisal_bits, abs=0.05)
        assert table.surprisal_bits.max() <= bits + 1e-3


@pytest.mark.parametrize("make", [word_ends, tidy_word_ends])
def test_marked_word_ends_against_enumeration(make):
    tokenizer = make()
    model = network(tokenizer)
    expected = enumerate_texts(model, tokenizer, 4, tokenizer.decode)
    lm = fstlm.load(model, tokenizer, threshold=0)
    for text in ("", "a", "ab", "a b", "ba ab", tokenizer.decode(tokenizer.encode("a. b"))):
        assert lm.logprob(text) == pytest.approx(math.log(expected[text]), abs=1e-4)
        assert sum(map(math.exp, lm.next_logprobs(text).values())) == pytest.approx(1, abs=1e-5)
    assert lm.logprob("a ") == -math.inf


def test_an_output_that_the_tokenizer_would_change_gets_a_warning_with_the_place():
    lm, _ = trained(bert(None), "cat well-known")
    for method in (lm.logprob, lm.prefix_logprob, lm.next_logprobs, lm.estimate, lm.next_words):
        with pytest.warns(RuntimeWarning, match="reads '-known' as ' - known', at byte 8 of the"):
            method("cat well-known")
    assert lm.prefix_logprob("cat well ") > -0.1


def test_a_raw_text_that_the_normaliser_would_change_gets_one_unless_a_grammar_does_too():
    tokenizer = fast(
        models.BPE(numbered(["a", "A", " "]), []),
        normalizer=normalizers.Lowercase(),
        decoder=decoders.Fuse(),
    )
    lm = fstlm.load(network(tokenizer), tokenizer)
    for method in (lm.score, lm.surprisal, (lm >> grammars.words()).score):
        with pytest.warns(RuntimeWarning, match="'A' as 'a', at byte 2 of text 1, after 'a '"):
            method(["a", "a A"])
    assert math.isfinite((lm >> grammars.lowercase()).score("a A").logprob_nats[0])
    with pytest.warns(RuntimeWarning) as caught:
        lm.score(["A"] * 30)
    assert len(caught) == 10 and "further texts" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("make", "prompt", "text"),
    [
        (bert, "小猫", "1喜欢cat睡觉。"),
        (bert, "小猫1", " 喜欢cat"),
        (bert, "cat well", "-known cat"),
        (word_ends, "ab a", " b ab"),
    ],
)
def test_a_text_after_a_prompt_is_read_as_it_is_there(make, prompt, text):
    lm, bits = trained(make(None), prompt + text)
    assert -lm.with_prompt(prompt).score(text).logprob_nats[0] / math.log(2) <= bits + 1e-3


def test_invalid_bytes_gain_no_space():
    tokenizer = sentencepiece_bpe()
    lm = fstlm.load(network(tokenizer), tokenizer)
    assert lm.score(b"A\xc3b").logprob_nats[0] == pytest.approx(lm.logprob(b"A\xc3b"), abs=1e-3)


def test_rows_of_characters_line_up_after_respacing():
    lm, _ = trained(bert(None), "cat well-known cat")
    table = lm.surprisal("cat well-known cat", rows="characters", one_tokenization=True)
    assert list(table.one_tokenization_bits) == pytest.approx(table.surprisal_bits, abs=0.01)


def test_the_warning_reaches_through_grammars_mixtures_and_tokens():
    lm = trained(bert(None), "cat well-known cat")[0] >> grammars.lowercase()
    for ask in (lm.logprob, fstlm.mixture([lm, lm]).score):
        with pytest.warns(RuntimeWarning, match="reads '-known cat' as"):
            ask("cat well-known cat")
    tokenizer = fast(models.BPE(numbered(["a", "A"]), []), normalizer=normalizers.Lowercase())
    with pytest.warns(RuntimeWarning, match="'A' as 'a'"):
        fstlm.load(network(tokenizer), tokenizer, unit="token").score("aA")


def test_an_error_gives_the_place_in_the_text_as_typed():
    lm, _ = trained(bert(None), "小猫")
    with pytest.raises(fstlm.Error, match="'狗', at byte 11 of text 0, after '小 猫 猫'"):
        lm.score("小 猫 猫狗")
    with pytest.raises(fstlm.Error, match="'狗', at byte 6"):
        lm.score("1 。 狗")
    with pytest.raises(fstlm.Error, match="no space after a Chinese"):
        lm.next_words("小猫")


def test_a_tokenizer_whose_tokens_are_misread_is_refused_on_loading(tmp_path):
    tokens = ["あ", "い", "a", "b", "<SP>", "<BR>", "<|startoftext|>", "<|endoftext|>"]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    (tmp_path / "emoji.json").write_text('{"emoji": {}, "emoji_inv": {}}')
    tokenizer = GPTNeoXJapaneseTokenizer(str(tmp_path / "vocab.txt"), str(tmp_path / "emoji.json"))
    with pytest.raises(fstlm.Error, match=r"which fstlm reads as '.<SP>.'.*from_logprobs"):
        fstlm.load(network(tokenizer), tokenizer)


def test_a_rarer_misreading_is_a_warning_on_loading():
    tokenizer = fast(
        models.BPE(numbered(["a", " ", "~", ",", "."]), []),
        normalizer=normalizers.Replace("-", "~"),
        decoder=decoders.Fuse(),
    )
    tokenizer.decode = lambda ids: "".join(tokenizer.convert_ids_to_tokens(ids)).replace("~", "-")
    with pytest.warns(RuntimeWarning, match="which fstlm reads as 'a~a, a.'"):
        fstlm.load(network(tokenizer), tokenizer)


def test_a_leading_space_that_a_prompt_needs_is_no_misreading():
    tokenizer = unigram()
    lm = fstlm.load(network(tokenizer), tokenizer, prompt="a")
    assert lm.transform(" a b") == b" a b"
    assert math.isfinite(lm.logprob(" a b") + lm.logprob("b a"))


def test_tekken_with_mistral_common_installed(tmp_path, monkeypatch):
    """That package needs an older NumPy than ours, so transformers is told that it found it."""
    found = "transformers.integrations.mistral.tokenizer.resolve_mistral_format"
    monkeypatch.setattr(found, lambda *_, **__: (True, str(tmp_path / "tekken.json")))
    pieces = [bytes([byte]) for byte in range(256)] + [b"ab"]
    vocabulary = [
        {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
        for rank, piece in enumerate(pieces)
    ]
    config = {"pattern": r" ?\p{L}+|.|\s", "version": "v3", "num_vocab_tokens": len(pieces)}
    config |= {"default_vocab_size": len(pieces) + 20, "default_num_special_tokens": 20}
    names = enumerate(["<unk>", "<s>", "</s>"])
    special = [{"rank": rank, "token_str": name, "is_control": True} for rank, name in names]
    tekken = {"config": config, "vocab": vocabulary, "special_tokens": special}
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    tiny.network("mistral", vocab_size=277, bos_token_id=1, eos_token_id=2).save_pretrained(
        tmp_path
    )
    assert fstlm.load(tmp_path, unit="token").transform("ab c") == ("ab", "Ġ", "c")


# Model-written.
LANGUAGES = [
    "Owls hunt at night, and well-fed ones (about 3 in 10) don't.",
    "Die Eulen jagen über großen Wäldern, sobald es dunkel wird.",
    "Baykuşlar İstanbul'da geceleri ağaçların üstünde uçar.",
    "Совы охотятся ночью, а днём спят.",
    "猫头鹰在第3个夜里捕食。 白天睡觉。",
]


@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "EleutherAI/pythia-160m",
        "HuggingFaceTB/SmolLM2-135M",
        "google/flan-t5-small",
        "FacebookAI/xlm-roberta-base",
        "google-bert/bert-base-multilingual-cased",
    ],
)
def test_real_tokenizers_in_five_languages(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = network(tokenizer, hidden_size=2, bos_token_id=None, eos_token_id=None)
    lm = fstlm.load(model, tokenizer)
    source = pipeline_of(lm).source
    for text in LANGUAGES:
        ids = tokenizer.encode(text, add_special_tokens=False)
        if tokenizer.unk_token_id in ids:
            assert "t5" in name
            with pytest.raises(fstlm.Error, match="cannot spell"):
                lm.score(text)
            continue
        decoded = tokenizer.decode(ids)
        if "multilingual" in name and "猫" in text:
            decoded = decoded.replace(" ", "")
        assert lm.transform(text) == decoded.encode()
        assert [
            source.tokenizer.ids[x] for x in pipeline_of(lm).require_spelling(text.encode())
        ] == ids


@pytest.mark.parametrize(
    "spacing",
    [
        Spacing(True),
        Spacing(suffix=True, attached=b"."),
        Spacing(True, True),
        Spacing(True, unspaced=True),
    ],
)
def test_the_machine_deletes_the_spaces_that_the_pattern_does(spacing):
    source = pipeline_of(fstlm.fit_ngram("a", 1, symbols=range(256))).source
    source.spacing = spacing
    machine, generator = Pipeline(source).on_source, random.Random(0)
    pieces = [x.encode() for x in ["a", " ", " ", ".", "猫", "。", "한", "ㅋ", "𠀀", "！"]]
    pieces += [b"\xe4", b"\x80"]
    for _ in range(500):
        spelled = b"".join(generator.choices(pieces, k=generator.randrange(6)))
        assert bytes(machine.run(spelled).output) == spacing.text(spelled)
    assert Spacing(True, unspaced=True).text(" 猫 한 a".encode()) == "猫한 a".encode()


def test_respacing_gives_one_text_the_spaces_of_another():
    generator = random.Random(0)
    for _ in range(300):
        letters = generator.choices("ab", k=generator.randrange(1, 6))
        typed, model = (
            "".join(x + " " * generator.randrange(3) for x in ["", *letters]).encode()
            for _ in range(2)
        )
        edits = respacing(typed, model)
        assert edited(typed, edits) == model
        ends = [at + 1 for at, byte in enumerate(typed) if byte != 0x20]
        assert moved(ends, edits) == [at + 1 for at, byte in enumerate(model) if byte != 0x20]
    assert edited(b"a-b X c-d", respacing(b"A-b X c-d", b"a - b y c - d")) == b"a - b X c-d"
