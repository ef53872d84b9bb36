"""AT&T text. The files here are laid out as each toolkit lays out its own."""

import gzip
import itertools
import pickle
import random
import subprocess
import sys

import pytest

import fstlm
from fstlm import Transducer
from fstlm.automata import diacritics, symbols

IDENTITY, UNKNOWN = "@_IDENTITY_SYMBOL_@", "@_UNKNOWN_SYMBOL_@"


@pytest.fixture
def load(tmp_path):
    """From lines whose fields are separated by `|`, or from exact bytes."""

    def load(*lines, name="rule.att", choice=""):
        text = "".join(f"{line}\n" for line in lines).replace("|", "\t")
        (tmp_path / name).write_bytes(lines[0] if isinstance(lines[0], bytes) else text.encode())
        return Transducer.load(f"{tmp_path / name}{choice}")

    return load


def outputs(f, text):
    return [output.decode() for output in f.outputs(text)]


def test_the_identity_symbol_is_any_character_outside_the_alphabet(load):
    f = load(f"0|0|{IDENTITY}|{IDENTITY}", "0|0|é|e", "0|0|中|@0@", "0")
    assert f("café è 中丮 😀").decode() == "caf" + "e è 丮 😀"
    assert outputs(f, "e") == []  # it is in the alphabet, and no arc reads it
    assert f.find_rejected() == b"e"


def test_a_rule_with_the_identity_symbol_takes_every_string(load):
    f = load(f"0|0|{IDENTITY}|{IDENTITY}", "0|0|é|e", "0|0|e|e", "0")
    assert f.is_functional() and f.is_total()
    edges = "\x01\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"
    assert f(edges).decode() == edges
    assert f(b"\xc3\0\xc3\xa9\xff") == b"\xc3\0e\xff"


def test_the_unknown_symbol_reads_one_whole_character(load):
    f = load(f"0|0|{UNKNOWN}|?", "0|0|a|a", "0")
    assert f("a😀éba") == b"a???a"


@pytest.mark.parametrize("epsilon", ["@0@", "@_EPSILON_SYMBOL_@", "<eps>", "<epsilon>"])
def test_epsilon(load, epsilon):
    assert load(f"0|1|{epsilon}|x", f"1|2|0|{epsilon}", "2|3|ε|ε", "3")("0ε").decode() == "xε"


@pytest.mark.parametrize(
    "lines",
    [
        ["0|0| ||", "0|0||| ", "0|0|\n|a b", "0|0|\r|\n", "0|0|x|\r", "0"],
        [
            "0|0|@_SPACE_@|@_TAB_@|0.000000",
            "0|0|@_TAB_@|@_SPACE_@|0.000000",
            "0|0|\n|a@_SPACE_@b|0.000000",
            "0|0|\r|\n|0.000000",
            "0|0|x|\r|0.000000",
            "0|0.000000",
        ],
    ],
    ids=["foma", "hfst"],
)
def test_whitespace_as_a_symbol(load, lines):
    assert load(*lines)(" \t\n\rx") == b"\t a b\n\r"


def test_input_is_split_into_the_longest_symbols(load):
    f = load(f"0|0|{IDENTITY}|{IDENTITY}", "0|0|+N|1", "0|0|+Noun|2", "0|0|1|1", "0|0|2|2", "0")
    assert f("+N+Noun+Nou++é+") == "121ou++é+".encode()
    assert f.is_functional() and f.is_total()
    # As in the toolkits, a shorter symbol is not tried when the longer one has no arc.
    g = load("0|1|c|c", "1|2|h|h", "2|2|ch|X", "2|2|c|c", "2")
    assert outputs(g, "ch") == []


def test_a_long_symbol_that_is_only_written_does_not_split_the_input(load):
    assert load("0|1|c|ch", "1|2|h|@0@", "2")("ch") == b"ch"


def looked_up(arcs, finals, text):
    """Cheapest first, by splitting the text and following every path."""
    alphabet = {name for arc in arcs for name in arc[2:4]}
    readable = sorted({arc[2] for arc in arcs} - {"@0@", IDENTITY, UNKNOWN}, key=len)
    tokens = []
    while text:
        tokens.append([text[0], *filter(text.startswith, readable)][-1])
        text = text[len(tokens[-1]) :]

    def follow(state, rest):
        if not rest and state in finals:
            yield finals[state], ""
        for source, target, reads, writes, weight in arcs:
            other = reads in (IDENTITY, UNKNOWN) and rest and rest[0] not in alphabet
            if source == state and (reads == "@0@" or other or [reads] == rest[:1]):
                written = rest[0] if writes == IDENTITY else writes.replace("@0@", "")
                for cost, more in follow(target, rest if reads == "@0@" else rest[1:]):
                    yield weight + cost, written + more

    found = sorted(follow(0, tokens), key=lambda x: (x[0], len(x[1].encode()), x[1].encode()))
    return list(dict.fromkeys(output for _, output in found))


@pytest.mark.parametrize("seed", range(30))
def test_random_machines_against_following_every_path(load, seed):
    rng = random.Random(seed)
    names = ["a", "é", "aé", "aéa", "éè", "èè", "aa", "@0@"]
    arcs = [(0, 0, "a", "a", 0)]
    for _ in range(9):
        pairs = [(IDENTITY, IDENTITY), (UNKNOWN, "a"), *((x, rng.choice(names)) for x in names)]
        source, target, (reads, writes) = rng.randrange(3), rng.randrange(3), rng.choice(pairs)
        if reads != "@0@" or source < target:
            arcs.append((source, target, reads, writes, rng.choice([0, 0.5, -1])))
    finals = {0: 0, rng.randrange(3): 0.25}
    f = load(*("|".join(map(str, line)) for line in [*arcs, *finals.items()]))
    for length in range(5):
        for text in map("".join, itertools.product("aéèz", repeat=length)):
            assert outputs(f, text) == looked_up(arcs, finals, text), text


def test_weights_choose_and_survive_saving(load, tmp_path):
    f = load("0|1|a|x|1.5", "0|2|a|y|-1,0", "0|1|a|z|inf", "0|2|a|w|5e-1", "1|0.25", "2|2.0")
    f.save(tmp_path / "rule.json")
    for g in (f, Transducer.load(tmp_path / "rule.json"), pickle.loads(pickle.dumps(f))):
        assert outputs(g, "a") == ["y", "x", "w"]
        assert g.cheapest()("a") == b"y"


def test_pyfoma_s_dot_is_any_character(load, tmp_path):
    printed = load("1|1|.|.|0.0", "1|1|\\.|!|0.0", "0|1|.|#|0.0", "1|0.0")
    assert printed("abé.").decode() == "#bé!"
    lines = ["0|1|.|#", "0", "1|1|.|.", "1"]
    with pytest.warns(UserWarning, match="if pyfoma wrote the file.*rule.isyms"):
        assert outputs(load(*lines), "ab") == []
    (tmp_path / "rule.isyms").write_text("@0@\t0\n.\t1\n")
    assert load(*lines)("ab") == b"#b"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lines", [["0|1|.|!", "1"], ["0|1|.|!|0.000000", "1|0.000000"]])
def test_the_dot_of_foma_and_hfst_is_a_full_stop(load, lines):
    f = load(*lines)
    assert (outputs(f, "."), outputs(f, "a")) == (["!"], [])


def test_a_symbol_table_names_epsilon_and_allows_named_states(load, tmp_path):
    (tmp_path / "rule.isyms").write_text("NIL\t0\n10\t1\n")
    assert load("go|0|10|NIL", "0|end|NIL|ten", "end")("10") == b"ten"


@pytest.mark.parametrize(
    "lines",
    [
        ["2|0|a|<eps>", "0|2|b|<eps>", "0|1|b|b", "1"],  # OpenFst's start is the first line's
        ["1|2|b|b", "2|0|@0@|@0@", "0|1|a|@0@", "2"],
        ["1|2|b|b", "0|1|a|@_EPSILON_SYMBOL_@", "2"],
        ["7|900000000000|a|b", "900000000000|3|b|@0@", "3"],
    ],
)
def test_the_start_state(load, lines):
    assert load(*lines)("ab") == b"b"


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf0\t1\ta\ta\r\n1\t2\tb\tb\r\n2\r\n",
        b"0\t1\ta\ta\r1\t2\tb\tb\r2",
        b"\n0\t1\ta\ta\t\r\n\n1\t2\tb\tb\t0.5\t\n2\t\t\t\n--\n",
        b"0 1 a a\n1  2 b b 0.5\n2 \n",
        b"0\t1\ta\n1\t2\tb\n2\n",
    ],
)
def test_other_layouts(load, data):
    assert load(data)("ab") == b"ab"
    assert load(gzip.compress(data), name="RULE.ATT.gz")("ab") == b"ab"


def test_spaces_that_an_editor_may_have_added_or_removed(load):
    with pytest.warns(UserWarning, match="line 1 .* ', ' ends in a space"):
        assert load("0|0|a|, ", "0")("a") == b", "
    with pytest.warns(UserWarning, match="line 2 .* has lost its two spaces"):
        load("0|1|a|a", "1|0", "1")
    with pytest.raises(fstlm.Error, match="remove the spaces that end lines"):
        load("0|0|b|c ", "0|0|a|@0@  ", "0")


def test_one_of_several_machines(load):
    lines = ["0|1|a|x", "1", "--", "--", "0|1|a|y", "1"]
    assert [outputs(load(*lines, choice=f":{n}"), "a") for n in (1, 2, 3)] == [["x"], [], ["y"]]
    with pytest.raises(fstlm.Error, match=r"3 machines; choose one, from .*rule.att:1 to"):
        load(*lines)
    with pytest.raises(fstlm.Error, match="no machine '0'"):
        load(*lines, choice=":0")


def passes(load, flags, weight=""):
    arcs = [f"{q}|{q + 1}|{x}|{x}{weight}" for q, x in enumerate(["a", *flags.split()])]
    found = outputs(load(*arcs, f"{len(arcs)}{weight}"), "a")
    assert found in ([], ["a"])
    return bool(found)


@pytest.mark.parametrize(
    ("passing", "failing"),
    [
        ("@P.F.x@ @R.F.x@", "@P.F.x@ @R.F.y@"),
        ("@P.F.x@ @R.F@", "@P.G.x@ @R.F@"),
        ("@P.F.x@ @C.F@ @D.F@", "@P.F.x@ @D.F@"),
        ("@P.F.x@ @D.F.y@", "@P.F.y@ @P.F.x@ @D.F.x@"),
        ("@U.F.x@ @U.F.x@", "@U.F.x@ @U.F.y@"),
        ("@N.F.x@ @U.F.y@ @R.F.y@", "@N.F.x@ @U.F.x@"),
        ("@N.F.x@ @R.F@ @D.F.x@", "@N.F.x@ @R.F.x@"),
        ("@P.F.x@ @P.G.x@ @E.F.G@", "@P.F.x@ @P.G.y@ @E.F.G@"),
        ("[[$f=x]] [[$f==x]] [[$f]]", "[[$f=x]] [[$f!=x]]"),
        ("[[$f?=x]] [[$f?=x]]", "[[$f?=x]] [[$f?=y]]"),
        ("[[$f=x]] [[$f=]] [[!$f]] [[$f=={}]]", "[[$f=x]] [[!$f]]"),
        ("[[$f=x]] [[$g=$f]] [[$g==x]]", "[[$f=x]] [[$g==$f]]"),
    ],
)
def test_flag_diacritics(load, passing, failing):
    assert passes(load, passing)
    assert not passes(load, failing)


def test_foma_and_hfst_differ_on_a_negative_value(load):
    assert not passes(load, "@N.F.x@ @D.F.y@")
    assert passes(load, "@N.F.x@ @D.F.y@", weight="|0.000000")


def test_a_flag_counts_where_it_is_read(load):
    f = load("0|1|a|@R.F@", "0|2|@R.F@|x", "2|1|b|b", "1")
    assert (outputs(f, "a"), outputs(f, "b")) == ([""], [])


def agreements(count, *, nested):
    """Each of `count` features is set to x or y, and tested at once or after all are set."""
    steps = [(kind, n) for n in range(count) for kind in "PR"]
    for q, (kind, n) in enumerate(sorted(steps) if nested else steps):
        for value in "xy":
            yield f"{3 * q}|{3 * q + 1 + (value == 'y')}|@{kind}.F{n}.{value}@|@0@"
            yield f"{3 * q + 1 + (value == 'y')}|{3 * q + 3}|{value}|{value}"
    yield 3 * len(steps)


def test_only_features_that_are_still_tested_multiply_states(load, monkeypatch):
    monkeypatch.setattr(diacritics, "MAX_ADDED", 2_000)
    f = load(*agreements(40, nested=False))
    assert (outputs(f, "xxyy" * 20), outputs(f, "xy" * 40)) == (["xxyy" * 20], [])
    f = load(*agreements(3, nested=True))
    assert (outputs(f, "xyyxyy"), outputs(f, "xyyxyx")) == (["xyyxyy"], [])
    with pytest.raises(fstlm.LimitError, match=r"flag diacritics, such as @P.F0.x@"):
        load(*agreements(40, nested=True))


@pytest.mark.parametrize(
    ("line", "message"), [(f"{IDENTITY}|{IDENTITY}", "identity"), ("aaaaaa|b", "longest")]
)
def test_the_limit_on_added_arcs(load, monkeypatch, line, message):
    monkeypatch.setattr(symbols, "MAX_ADDED_ARCS", 3)
    with pytest.raises(fstlm.LimitError, match=message):
        load(f"0|0|{line}", "0|0|a|a", "0")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([""], "it is empty"),
        (["0|1|a|b"], "no final state"),
        (["0|1|a|b", "define V [a];"], "line 1 has two|line 2"),
        (["0|1|\n|b", "hello"], "in line 3, 'hello' is not a state"),
        (["0|1|a|b|1|2", "1"], "line 1 is not an arc"),
        (["0|1||b", "1"], "line 1 is not an arc"),
        (["0|1|a|b|heavy", "1"], "weight 'heavy'"),
        (["0|1|a|b|nan", "1"], "finite weights"),
        (["0|1|a|b", "1|-inf"], "finite weights"),
        (["0|1|a|b", "1|2|c", "2"], "line 2 has one symbol"),
        ([f"0|1|a|{UNKNOWN}", "1"], "writes any unknown character"),
        ([f"0|1|{UNKNOWN}|{UNKNOWN}", "1"], "writes any unknown character"),
        (["0|1|@_DEFAULT_SYMBOL_@|a", "1"], "'@_DEFAULT_SYMBOL_@' is not supported"),
        (["0|1|a|\0", "1"], "is not supported"),
        (["0|1|a|[[$f=x]]", "1"], r"flag diacritic \[\[\$f=x\]\] is paired"),
        (["0|1|97|98", "1"], "all numbers"),
        (["1|0|a|a", "0|1|b|b", "1"], "could start in state 0"),
        ([b"0\t1\t\xe9\te\n1\n"], "not UTF-8"),
    ],
)
def test_a_bad_file(load, lines, message):
    with pytest.raises(fstlm.Error, match=message) as raised:
        load(*lines)
    assert "rule.att" in str(raised.value)


def test_a_missing_or_damaged_file(load, tmp_path):
    with pytest.raises(fstlm.Error, match="No such file"):
        Transducer.load(tmp_path / "absent.att")
    with pytest.raises(fstlm.Error, match="cannot read"):
        load(gzip.compress(b"0\n")[:-6], name="rule.att.gz")


def test_it_needs_no_pynini(tmp_path):
    (tmp_path / "rule.att").write_text("0\t0\ta\tb\n0\n")
    code = (
        "import sys; sys.modules['pynini'] = sys.modules['pywrapfst'] = None; import fstlm; "
        "print(fstlm.Transducer.load(sys.argv[1])('aa'))"
    )
    command = [sys.executable, "-c", code, tmp_path / "rule.att"]
    assert subprocess.check_output(command, text=True) == "b'bb'\n"
