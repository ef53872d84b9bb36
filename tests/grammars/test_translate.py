"""The translate grammar against Biopython, and protein probabilities against enumeration."""

import math
import random
import subprocess
import sys
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from Bio.Data.CodonTable import unambiguous_dna_by_id
from Bio.Seq import translate as reference
from hypothesis import given
from hypothesis import strategies as st

import fstlm
from fstlm import grammars
from fstlm.automata.transducer import core_of

pytestmark = pytest.mark.filterwarnings("ignore::Bio.BiopythonWarning")

IUPAC = "ACGTRYSWKMBDHVN"
CODONS = ["".join(codon) for codon in product("ACGT", repeat=3)]
OPTIONS = [{}, {"frame": 2}, {"frame": 3, "alternative_starts": True}]


@pytest.mark.parametrize("table", unambiguous_dna_by_id)
def test_equals_biopython(table):
    generator = random.Random(table)
    every = "".join(map("".join, product(IUPAC, repeat=3)))
    mixed = "".join(generator.choices("ACGTUacgtu" * 3 + IUPAC + IUPAC.lower(), k=900 + table))
    for dna in (every, mixed):
        assert grammars.translate(table)(dna).decode() == reference(dna, table)


def test_a_codon_that_is_both_stop_and_amino_acid_gives_the_amino_acid():
    assert grammars.translate(1)("TAATAGTGA") == b"***"
    assert grammars.translate(28)("TAATAGTGA") == b"QQW"


@given(st.text("ACGT", max_size=20), st.sampled_from([2, 3]))
def test_frames(dna, frame):
    spaced = " " + "\n".join(dna)
    assert grammars.translate(frame=frame)(spaced).decode() == reference(dna[frame - 1 :])


@pytest.mark.parametrize("table", [1, 2, 11])
def test_only_a_first_start_codon_gives_m(table):
    f = grammars.translate(table, alternative_starts=True)
    for codon in CODONS:
        usual = reference(codon, table)
        first = "M" if codon in unambiguous_dna_by_id[table].start_codons else usual
        assert f(codon * 2).decode() == first + usual


def test_the_first_codon_is_that_of_the_frame():
    assert grammars.translate(**OPTIONS[2])("gt uug uug") == b"ML"


def test_every_other_byte_is_skipped_or_spoils_one_codon():
    f = grammars.translate()
    for byte in (bytes([x]) for x in range(256) if chr(x) not in IUPAC + IUPAC.lower() + "UuXx"):
        assert f(b"ATGGC" + byte + b"AAAT") == (b"MAN" if byte.isspace() else b"MXK")
    assert f("GCXXCA") == b"AX"


@pytest.mark.parametrize("options", OPTIONS)
def test_it_is_a_total_function_without_being_told_so(options, tmp_path):
    grammars.translate(**options).save(tmp_path / "f.json")
    f = fstlm.Transducer.load(tmp_path / "f.json")
    assert not core_of(f).proven
    assert f.is_functional()
    assert f.is_total()
    assert f(b"GG\0ATGGCC\0") == grammars.translate(**options)(b"GG\0ATGGCC\0")


@pytest.mark.parametrize("table", unambiguous_dna_by_id)
def test_every_state_is_final_and_has_one_arc_for_each_byte(table):
    machine = core_of(grammars.translate(table)).machine
    assert len(machine.starts) == 1
    assert len(machine.finals) == len(machine.arcs) < 60
    assert all(len(row[byte]) == 1 for row in machine.arcs for byte in range(256))


def test_tables_by_name():
    for table in ("Bacterial", "plant plastid", "11", np.int64(11)):
        assert grammars.translate(table) is grammars.translate(11)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("table", value) for value in (7, 0, "None", None, True, 1.0, "Martian", [1])),
        *(("frame", value) for value in (0, 4, -1, True, 1.0, "1")),
        ("alternative_starts", "yes"),
    ],
)
def test_invalid_calls(name, value):
    with pytest.raises(fstlm.Error, match=f"^{name}="):
        grammars.translate(**{name: value})


def test_it_needs_no_pynini():
    code = (
        "import sys; sys.modules['pynini'] = sys.modules['pywrapfst'] = None\n"
        "import fstlm.grammars\n"
        "print((fstlm.fit_ngram('ATG', 3) >> fstlm.grammars.translate(11)).transform('ATGTAA'))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout == "b'M*'\n", done.stderr


def random_source(tokens, most):
    """A model that depends on its whole history, and ends by `most` tokens."""

    def following(history):
        if len(history) == most:
            return {fstlm.EOS: 1.0}
        generator = random.Random("|".join(history))
        weights = {token: 0.1 + generator.random() for token in [*tokens, fstlm.EOS]}
        return {token: weight / sum(weights.values()) for token, weight in weights.items()}

    return following


def enumerate_proteins(following, frame):
    proteins, stack = defaultdict(float), [((), 1.0)]
    while stack:
        history, mass = stack.pop()
        for token, p in following(history).items():
            if token is fstlm.EOS:
                proteins[reference("".join(history).replace("\n", "")[frame - 1 :])] += mass * p
            else:
                stack.append(((*history, token), mass * p))
    return proteins


@pytest.mark.parametrize("frame", [1, 2])
@pytest.mark.parametrize(
    ("tokens", "most"),
    [
        (list("ACGT"), 6),
        (["ATGG", "CTAA", "GCTA", "TGGC", "CATG", "A", "G"], 4),
        (["A", "T", "G", "c", "AT", "TG", "ATG", "GCU", "GCTAA", "N\n"], 3),
    ],
    ids=["nucleotide", "k-mer", "bpe"],
)
def test_protein_probabilities_equal_enumeration(tokens, most, frame):
    following = random_source(tokens, most)
    proteins = enumerate_proteins(following, frame)
    lm = fstlm.from_function(following, tokens, threshold=0) >> grammars.translate(frame=frame)
    for protein in ["", *random.Random(0).sample(sorted(proteins), 12)]:
        prefix = sum(p for other, p in proteins.items() if other.startswith(protein))
        assert math.exp(lm.prefix_logprob(protein)) == pytest.approx(prefix, rel=1e-9)
        assert math.exp(lm.logprob(protein)) == pytest.approx(proteins[protein], rel=1e-9)
    assert lm.prefix_logprob("M" * 6) == -math.inf


def test_a_prefix_that_ends_inside_a_token_of_six_bases():
    tokens = ["".join(token) for token in product("ACGT", repeat=6)]
    uniform = dict.fromkeys(tokens, 0.9 / len(tokens)) | {fstlm.EOS: 0.1}
    lm = fstlm.from_function(lambda _: uniform, tokens, memory=0)
    assert math.exp(lm.prefix_logprob("ATGGCCA")) == pytest.approx(0.9**2 / 4**7)
    assert lm.logprob("ATGGCCA") == -math.inf
    assert math.exp(lm.next_logprobs("ATGGCCA")["T"]) == pytest.approx(1 / 4)
    proteins = lm >> grammars.translate()
    assert proteins.transform("ATGGCCA") == b"MA"
    assert np.exp(proteins.symbol_logprobs("MAR")) == pytest.approx(
        [0.9 / 64, 4 / 64, 0.9 * 6 / 64]
    )
