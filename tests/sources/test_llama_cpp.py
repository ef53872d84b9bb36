"""GGUF files in llama.cpp, against the same weights in transformers. `make gguf` runs these."""

import json
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import fstlm
from fstlm import grammars
from fstlm.cli import main
from fstlm.model import pipeline_of
from tests import tiny
from tests.sources.test_architectures import assert_plain
from tests.sources.test_tokenizers import enumerate_texts, sentencepiece_bpe

llama = pytest.importorskip("llama_cpp")

from fstlm.sources.llama_cpp import sequences  # noqa: E402
from tests.gguf_writer import write  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*square of a text's length")

SHAPES = {
    "llama": {"num_key_value_heads": 1},
    "gemma2": {"sliding_window": 8, "head_dim": 16, "query_pre_attn_scalar": 16},
    "mamba": {"state_size": 16, "intermediate_size": 64},
}
TEMPLATE = "{% for m in messages %}<s>{{ m.content }}<stop>{% endfor %}<s>b"


def make(folder, architecture="llama", tokenizer=None, **config):
    """The model in transformers, its tokenizer, and its file."""
    tokenizer = tokenizer or tiny.byte_level()
    tokenizer.chat_template = TEMPLATE
    config = {"hidden_size": 32, "eos_token_id": 1} | SHAPES[architecture] | config
    model = tiny.network(architecture, vocab_size=len(tokenizer), **config)
    return model, tokenizer, write(folder / "tiny.gguf", model, tokenizer)


def some_text(length, seed=0):
    return "".join(random.Random(seed).choices(["a", "b", " a", "ab"], k=length))


@pytest.mark.parametrize("architecture", SHAPES)
def test_branches_against_plain_passes(architecture, tmp_path):
    model, _, path = make(tmp_path, architecture)
    lm = fstlm.load(path)
    assert_plain(model, lm, tolerance=0.01, ends=[1])
    assert_plain(
        model, lm.with_prompt("ab abbb"), tolerance=0.01, opening=(0, 7, 6, 7, 5, 5), ends=[1]
    )
    assert_plain(model, lm, tolerance=0.01, ends=[1])


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("starved", [False, True])
def test_long_texts_run_each_token_about_once(architecture, starved, tmp_path, monkeypatch):
    if starved:  # the cache grows, fills up, and runs out of sequences
        monkeypatch.setattr(sequences, "CPU", sequences.CPU._replace(pass_tokens=16))
        monkeypatch.setattr(sequences, "_FIRST_CELLS", 0)
        monkeypatch.setattr(sequences, "_SEQUENCES", 64)
    model, tokenizer, path = make(tmp_path, architecture, max_position_embeddings=480)
    texts = [some_text(700 if seed else 9, seed) for seed in range(3)]
    ours, theirs = (
        fstlm.load(*source, threshold=0.3, max_hypotheses=2)
        for source in ([path], [model, tokenizer])
    )
    source, other = (pipeline_of(lm).source for lm in (ours, theirs))
    for text in texts:
        trunk = [source.start], [other.start]
        for token in source.tokenize(text.encode()):
            for own, chain in zip((source, other), trunk, strict=True):
                chain.append(own.extend(chain[-1], token))
        for low in range(0, len(trunk[0]), 50):
            found = []
            for own, chain in zip((source, other), trunk, strict=True):
                part = chain[low : low + 50]
                asked = [
                    *part,
                    *(own.extend(x, 0) for x in part[::3]),
                    own.extend(chain[low // 2], 1),
                ]
                rows = dict(own.distributions(dict.fromkeys(asked)))
                found.append(np.log([rows[x] for x in asked]))
            np.testing.assert_allclose(*found, atol=0.02)
    assert starved or source.counts.tokens <= 1.5 * other.counts.tokens


def test_a_recurrent_model_says_once_that_it_is_slow(tmp_path):
    with pytest.warns(RuntimeWarning, match="recurrent layers") as caught:
        fstlm.load(make(tmp_path, "mamba")[2]).with_prompt("a").logprob("ab")
    assert len(caught) == 1


def test_sentencepiece_spellings_against_enumeration(tmp_path):
    model, tokenizer, path = make(tmp_path, tokenizer=sentencepiece_bpe())
    expected = enumerate_texts(model, tokenizer, 4, tokenizer.decode)
    lm = fstlm.load(path, threshold=0)
    for text in ["", "A", " A", "bA", "é", "A b"]:
        assert lm.logprob(text) == pytest.approx(math.log(expected[text]), abs=1e-3)
    with pytest.raises(fstlm.Error, match="cannot spell 'z', at byte 2"):
        lm.score("A z")


def test_a_chat_a_grammar_and_threads(tmp_path):
    model, tokenizer, path = make(tmp_path)
    chat = [{"role": "user", "content": "ab"}]
    ours, theirs = (
        fstlm.load(*source, prompt=chat) >> grammars.words()
        for source in ([path], [model, tokenizer])
    )
    texts = [some_text(6, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: ours.score(text).logprob_nats[0], texts))
    assert found == pytest.approx(list(theirs.score(texts).logprob_nats), abs=0.02)
    with pytest.raises(fstlm.Error, match=r"call fstlm\.load"):
        pickle.dumps(ours)


def test_bad_files_and_arguments(tmp_path, capfd):
    path = make(tmp_path)[2]
    for options, message in [({"dtype": "float16"}, "no dtype"), ({"device": "cuda:7"}, "cuda:7")]:
        with pytest.raises(fstlm.Error, match=message):
            fstlm.load(path, **options)
    whole = path.read_bytes()
    for data in (b"", b"not a model", whole[:300], whole[:-500]):
        path.write_bytes(data)
        with pytest.raises(fstlm.Error, match=r"cannot load .*download the file again"):
            fstlm.load(path)
    assert capfd.readouterr() == ("", "")


def test_the_command_records_the_precision_and_spares_the_file(tmp_path, capfd):
    path, out = make(tmp_path)[2], tmp_path / "out.tsv"
    line = ["surprisal", "--text", "ab a", "--model", str(path), "--device", "cpu", "-o"]
    assert main([*line, str(out)]) == 0
    record = json.dumps(json.loads((tmp_path / "out.tsv.record.json").read_text()))
    assert '"dtype": "float32"' in record and '"device": "cpu"' in record
    assert "llama" not in capfd.readouterr().err
    whole = path.read_bytes()
    assert main([*line, str(path)]) == 1 and path.read_bytes() == whole


def test_smollm2_whole_and_quantized(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M"
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name)
    path = write(tmp_path / "smol.gguf", model, tokenizer, splitter="smollm")
    text = "The horse raced past the barn fell. In 1999, 3 cafés in Zürich sold 猫 unflappably."
    expected = fstlm.load(model, tokenizer).surprisal(text).surprisal_bits
    assert (fstlm.load(path).surprisal(text).surprisal_bits - expected).abs().max() < 0.01

    options, small = llama.llama_model_quantize_default_params(), tmp_path / "small.gguf"
    options.ftype = llama.LLAMA_FTYPE_MOSTLY_Q8_0
    assert llama.llama_model_quantize(bytes(path), bytes(small), options) == 0
    table = fstlm.load(small).surprisal(text)
    assert table.attrs["fstlm"]["dtype"] == "Q8_0"
    assert 0.001 < (table.surprisal_bits - expected).abs().mean() < 0.3
