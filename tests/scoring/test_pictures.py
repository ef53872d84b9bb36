"""Plots, and what notebooks show."""

import math
import pickle
import re
import xml.etree.ElementTree as ET
from html.parser import HTMLParser
from itertools import count

import matplotlib
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fstlm
from fstlm.scoring import plots
from fstlm.scoring.notebooks import colour_in_notebooks
from fstlm.scoring.pictures import check_plot
from fstlm.scoring.plots import plot_surprisal

AWKWARD = ["$5", "$x^$", r"\(a\)", r"\begin{b}", "<b>&amp;", '"><script>', "我们", "`a`"]


def texts_in(path):
    return [node.text for node in ET.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "magic"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")])
def test_formats(tmp_path, name, magic):
    plot_surprisal([(0, "Owls", 3.0), (0, "$x^$", 5.0)], tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


@pytest.mark.filterwarnings("error")
def test_words_are_drawn_as_typed_whatever_the_users_settings(tmp_path):
    words = [("$a$ label", word, 1.0) for word in [*AWKWARD, "a\0\udcff\n"]]
    with matplotlib.rc_context({"text.usetex": True}):
        plot_surprisal(words, tmp_path / "a.svg", unit="nats")
    expected = {*AWKWARD, r"a\x00\xff\n", "$a$ label", "surprisal (nats)"}
    assert expected <= set(texts_in(tmp_path / "a.svg"))


def test_values_gaps_and_impossible_words():
    words = [(1, "a", 2.0), (1, "b", None), (1, "c", 10.0), (1, "d", math.inf), (2, "e", math.nan)]
    figure = Figure()
    plots._lay_out(figure, list(plots._lines(words)), "bits", "")
    first, second = figure.axes
    line, impossible = first.lines
    assert list(line.get_ydata()) == pytest.approx([2, math.nan, 10, math.nan], nan_ok=True)
    assert impossible.get_xydata().tolist() == [[3, first.get_ylim()[1]]]
    assert first.get_ylim() == second.get_ylim() == (0, 11)


def test_a_long_input_is_wrapped_and_cut_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "MAX_LINES", 2)
    with pytest.warns(RuntimeWarning, match="only the first 80 words"):
        plot_surprisal((("story", f"w{n}", 1.0) for n in count(1)), tmp_path / "a.svg")
    drawn = texts_in(tmp_path / "a.svg")
    assert {"story", "story, from word 41", "w80", "only the first 80 words"} <= set(drawn)
    assert "w81" not in drawn


def test_missing_letters_give_one_warning(tmp_path, monkeypatch):
    from matplotlib.font_manager import fontManager

    bundled = [f for f in fontManager.ttflist if f.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(fontManager, "ttflist", bundled)
    with pytest.warns(RuntimeWarning, match="no installed font has '们我'.*svg") as caught:
        plot_surprisal([(0, "我们", 1.0), (0, "\u210a", 1.0)], tmp_path / "a.png")  # STIX has it
    assert len(caught) == 1


def test_what_cannot_be_drawn(tmp_path):
    (tmp_path / "folder.png").mkdir()
    for name, message in [("a.jpg", "must end"), ("no/a.png", "exist"), ("folder.png", "a folder")]:
        with pytest.raises(fstlm.Error, match=message):
            check_plot(tmp_path / name)
    with pytest.raises(fstlm.Error, match="no words"):
        plot_surprisal([], tmp_path / "a.png")
    assert not (tmp_path / "a.png").exists()


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.runs = set(), []
        self.feed(shown._repr_html_().encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.runs.append(data)

    def assert_no_markup(self):
        assert not self.tags & {"b", "script"}
        assert all(len(run) == 1 for run in self.runs if set(run) & set("$\\`"))


@pytest.fixture
def lm():
    return fstlm.from_function(
        lambda _: {"a": 0.5, "b": 0.125, " ": 0.25, fstlm.EOS: 0.125}, "ab ", memory=0
    )


def test_the_table_is_a_plain_data_frame(lm):
    table = lm.surprisal(["a bb", "b"])
    plain = pd.DataFrame(table.to_dict("list")).astype(table.dtypes)
    assert type(table) is pd.DataFrame
    pd.testing.assert_frame_equal(table, plain)
    pd.testing.assert_frame_equal(plain, table)
    assert b"fstlm." not in pickle.dumps(table)  # so it opens without our modules
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(table)), plain)
    assert table.head(1)._repr_html_() == plain.head(1)._repr_html_()


def test_words_are_coloured_by_surprisal(lm):
    shown = lm.surprisal(["a bb", "b"])._repr_html_()
    first, second = (
        re.findall(r'([\d.]+)\)" title="([\d.]+) bits">(\w+)<', paragraph)
        for paragraph in shown.split("</p>")[:2]
    )
    assert [word for *_, word in first + second] == ["a", "bb", "b"]
    assert float(first[0][1]) == pytest.approx(-math.log2(0.5 * 0.375), abs=0.01)
    assert float(first[0][0]) < float(second[0][0]) < float(first[1][0])
    assert "<table" in shown


def test_users_text_stays_text():
    words = [*AWKWARD, "\udcff"]
    values = [math.nan, math.inf, *range(len(words) - 2)]
    table = pd.DataFrame({"text_id": 0, "word": words, "surprisal_bits": values}, dtype=object)
    page = Page(colour_in_notebooks(table))
    page.assert_no_markup()
    assert "".join(page.runs).startswith(" ".join([*AWKWARD, r"\xff"]))


def test_a_changed_or_long_table_still_shows(lm):
    table = lm.surprisal("a b")
    table["<b>$x$"] = table.pop("word")
    page = Page(table)
    page.assert_no_markup()
    assert "table" in page.tags and "p" not in page.tags
    long = pd.DataFrame({"text_id": 0, "word": ["owl"] * 5000, "surprisal_bits": 1.0})
    shown = colour_in_notebooks(long)._repr_html_()
    assert shown.count(">owl</span>") == 2000
    assert "2,000 of 5,000" in shown


def test_a_distribution_is_a_table():
    symbols = [*AWKWARD, *"abcdefg"]
    weights = dict.fromkeys(AWKWARD, 0.1) | dict.fromkeys([*"abcdefg", fstlm.EOS], 0.025)
    page = Page(fstlm.from_function(lambda _: weights, symbols, unit="token").next_logprobs(()))
    page.assert_no_markup()
    text = "".join(page.runs)
    assert all(f"{word!r}0.1-2.303" in text for word in AWKWARD)
    assert text.endswith(f"6 more0.15{math.log(0.15):.3f}")
