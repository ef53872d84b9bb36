"""Tables in and out. What is written is read back by pandas, json and openpyxl, not only by us."""

import csv
import datetime
import errno
import gzip
import io
import json
import math
import os
import subprocess
import sys
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fstlm
from fstlm.corpus import decoding, reading, workbooks
from fstlm.corpus.cells import cell_text
from fstlm.corpus.reading import is_table, read_table
from fstlm.corpus.tables import check_destination, check_fits, write_frame, write_table
from fstlm.corpus.texts import read_lines

pytestmark = pytest.mark.filterwarnings("error")

FORMATS = ["csv", "tsv", "xlsx", "jsonl"]
CSV = 'item,word,rt\n007,café,NA\n1.10,"well, then",null\n-2,"""Go""",None\n3,TRUE,\n'
ROWS = [
    ["007", "café", "NA"],
    ["1.10", "well, then", "null"],
    ["-2", '"Go"', "None"],
    ["3", "TRUE", ""],
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(data, name="in.csv"):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return name


def book(name="in.xlsx", **sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for title, rows in sheets.items():
        sheet = made.create_sheet(title)
        for row in rows:
            sheet.append(row)
    made.save(name)
    return name


def rezip(name, change):
    with zipfile.ZipFile(name) as old:
        parts = {part: old.read(part) for part in old.namelist()}
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as new:
        for part, data in parts.items():
            new.writestr(part, change(data) if "worksheets/" in part else data)


def cells(path, column="word", **options):
    return [row.cells for row in read_table(path, column=column, **options).rows()]


def words(path, **options):
    table = read_table(path, column="word", **options)
    return [cell_text(row.cells[table.index("word")]) for row in table.rows()]


def copy(source, destination):
    table = read_table(source, column="word")
    write_table(destination, table.columns, (row.cells for row in table.rows()))
    return destination


def written(**options):
    out = io.StringIO()
    csv.writer(out, **options).writerows([["item", "word", "rt"], *ROWS])
    return out.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        CSV,
        CSV.rstrip(),
        *(CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")),
        ("\ufeff" + CSV).encode("utf-16-be"),
        gzip.compress(CSV.encode()),
        CSV.replace("\n", "\r"),
        "\n" + CSV.replace("\n", "\r\n\r\n,,\r\n"),
        CSV.replace("\n", ",,\n").replace("rt,,", "rt"),
        CSV.replace("word", " WORD\xa0"),
        *(written(delimiter=delimiter) for delimiter in ";\t|"),
        written(delimiter="\t", quoting=csv.QUOTE_ALL),
        written(delimiter="\t", quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
        "sep=;\n" + written(delimiter=";"),
        '"item", "word", "rt"\n' + CSV.partition("\n")[2].replace(',"w', ', "w'),
    ],
)
@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.xlsx"])
def test_ways_to_save_one_table(data, name):
    assert cells(save(data, name)) == ROWS


@pytest.mark.parametrize(
    "title",
    ["Stimuli\n", "Word\n", "Word, by item,\n\n", "# a,b,c\n", '"Owls: a study\n', "a,b,c\n\n"],
)
def test_a_title_is_left_out(title):
    with pytest.warns(UserWarning, match="what is above it is left out"):
        table = read_table(save(title + CSV), column="word")
    assert [row.cells for row in table.rows()] == ROWS
    assert next(table.rows()).number == title.count("\n") + 2


def test_rows_are_numbered_as_an_editor_shows_them():
    table = read_table(save('sep=,\nword,n\n"a\r\nb",1\n\n c\xa0,2\n'), column="word")
    assert list(table.rows()) == list(table.rows()) == [(3, ["a\r\nb", "1"]), (6, [" c\xa0", "2"])]
    assert words("in.csv") == ["a\r\nb", "c"]


@pytest.mark.parametrize(
    "typed",
    [
        ['"Go', "on", 'home."', "x"],
        ['"Go', "on"],
        ['"', "Go", '"'],
        ['"Go," she said', '"No"'],
        ['"Go"', '6"'],
        ["'What", "boar?'"],
    ],
)
@pytest.mark.parametrize("layout", ["{}\t1", "1\t{}", "{0}\t{0}_", "1\t{0}\t{0}\t1"])
def test_bare_quotation_marks_in_a_tsv(typed, layout):
    header = layout.format("word").replace("word\tword\t", "word\tlemma\t")
    assert words(save("\n".join([header, *map(layout.format, typed)]), "in.tsv")) == typed


@pytest.mark.parametrize(
    ("name", "rows", "expected", "warning"),
    [
        ("in.tsv", '1\t"Go"', ['"Go"'], "row 2 .* as text"),
        ("in.tsv", '1\t"a, b"', ["a, b"], "row 2 .* as enclosing"),
        ("in.tsv", '1\t"Go\n2\n3\thome"', ["Go\n2\n3\thome"], "as enclosing"),
        ("in.csv", '1,"Go\n2,home"', ["Go\n2,home"], "as enclosing"),
        ("in.csv", '1,a\n2,"Go" she said', ["a", '"Go" she said'], "row 3 .* as text"),
        ("in.csv", "1,a\n2,b, c", ["a", "b"], "row 3 .* more cells than the header"),
        ("in.tsv", "1\t7\ta\n2\t7\tb", ["a", "b"], "R's row names"),
    ],
)
def test_a_doubtful_reading_is_pointed_out(name, rows, expected, warning):
    header = "item,word\n" if name == "in.csv" else "item\tword\n"
    with pytest.warns(UserWarning, match=warning):
        assert words(save(header + rows, name)) == expected


def test_one_column_keeps_its_commas():
    assert words(save('word\nHi, you\n"a, b"\nc; d\n')) == ["Hi, you", "a, b", "c; d"]


@pytest.mark.parametrize("kind", FORMATS)
def test_odd_columns_and_ragged_rows_lose_nothing(kind):
    with pytest.warns(UserWarning, match="more cells"):
        copy(save("word,,a,a,a.1\nx,1\ny,1,2,3,4,5\n"), f"out.{kind}")
    table = read_table(f"out.{kind}", column="word")
    names = ["", "a", "a.2", "a.1", ".1"] if kind == "jsonl" else ["", "a", "a", "a.1", ""]
    assert table.columns == ["word", *names]
    assert [list(map(cell_text, row.cells)) for row in table.rows()] == [
        ["x", "1", "", "", "", ""],
        ["y", "1", "2", "3", "4", "5"],
    ]


TEXTS = st.lists(
    st.sampled_from([*"a1é我 \t\n\r\"',;\\\x0b\x85<&", "_x000D_", "NA", "#N/A"]), max_size=4
).map("".join)


@pytest.mark.parametrize("kind", FORMATS)
@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_any_text_comes_back(kind, pairs):
    rows = [["x", *pair] for pair in pairs]
    write_table(f"out.{kind}", ["n", "word", "other"], rows)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the quotation marks")
        assert [[cell or "" for cell in row] for row in cells(f"out.{kind}")] == rows
    if kind in ("csv", "tsv"):
        separator = "," if kind == "csv" else "\t"
        table = pd.read_csv(f"out.{kind}", sep=separator, dtype=str, keep_default_na=False)
        assert table.values.tolist() == rows


def test_json_keeps_types_spellings_and_missing_keys():
    text = (
        '{"word": "007", "a": 1.10, "b": null, "c": [1, {"d": true}]}\n'
        '{"word": 2.50, "b": 12345678901234567890123, "e": "\\ud800é"}\n'
    )
    assert Path(copy(save(text, "in.jsonl"), "out.jsonl")).read_text("utf-8") == text
    assert words("in.jsonl") == words(save(text, "in.csv")) == ["007", "2.50"]


def test_a_workbook_keeps_types_and_formats():
    row = ["007", 7, 0.5, True, datetime.datetime(2020, 3, 1), None, "TRUE"]
    made = openpyxl.load_workbook(
        book(data=[["word", *"abcdef"], row, [7], [0.125], [1234.5], [1e3]])
    )
    for place, number_format in {"A3": "000", "A4": "0%", "A5": "#,##0.00"}.items():
        made.active[place].number_format = number_format
    made.save("in.xlsx")
    assert words("in.xlsx") == ["007", "007", "13%", "1,234.50", "1000"]
    sheet = openpyxl.load_workbook(copy("in.xlsx", "out.xlsx")).active
    assert [(type(c.value), c.value) for c in sheet[2]] == [(type(x), x) for x in row]
    assert (sheet["A3"].value, sheet["A3"].number_format) == (7, "000")
    lines = Path(copy("in.xlsx", "out.csv")).read_text().splitlines()
    assert lines[1:4] == ["007,7,0.5,TRUE,2020-03-01,,TRUE", "007,,,,,,", "0.125,,,,,,"]


def test_sheets():
    book(notes=[["Read me"]], first=[["Title"], [], ["n", "Word"], [1, "a"]])
    with pytest.warns(UserWarning, match="is row 3"):
        assert list(read_table("in.xlsx", column="word").rows()) == [(4, [1, "a"])]
    book("in.csv", first=[["word"], ["a"]], second=[["word"], ["b"]])
    assert words("in.csv", sheet="Second") == ["b"]
    with pytest.raises(fstlm.Error, match=r"'first', 'second' .* choose one"):
        words("in.csv")
    with pytest.raises(fstlm.Error, match="its sheets are 'first', 'second'"):
        words("in.csv", sheet="third")


def test_formulas_give_their_saved_values():
    book(data=[["word", "n"], ["a", 1], ["b", "=1+1"]])
    with pytest.raises(fstlm.Error, match=r"cell B3 .* no saved value"):
        cells("in.xlsx")
    rezip(
        "in.xlsx", lambda xml: xml.replace(b"<v></v>", b"<v>2</v>").replace(b"<v />", b"<v>2</v>")
    )
    assert cells("in.xlsx") == [["a", 1], ["b", 2]]


def test_a_sheet_that_understates_its_size():
    rezip(book(data=[["n", "word"], [1, "a"]]), lambda xml: xml.replace(b"A1:B2", b"A1:A1"))
    assert words("in.xlsx") == ["a"]


@pytest.mark.parametrize("cell", ["#NAME?", datetime.date(2020, 3, 1)])
def test_a_word_that_the_spreadsheet_converted(cell):
    with pytest.warns(UserWarning, match="row 3 .* format the column as text"):
        words(book(data=[["word"], ["a"], [cell]]))


def test_windows_1252():
    text = "word\nGröße\n“l’été…”\ncoração\n„Spaß“\n"
    with pytest.warns(UserWarning, match="Windows-1252, in which line 2 has 'Größe'"):
        assert read_lines(save(text.encode("cp1252"))) == text.splitlines()
    assert words("in.csv", encoding="cp1252") == text.split()[1:]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("我们", "gbk"),
        ("音楽です", "shift-jis"),
        ("музыка", "cp1251"),
    ],
)
def test_other_encodings_must_be_named(word, encoding):
    with pytest.raises(fstlm.Error, match=r"line 2 .* is not UTF-8.*--encoding"):
        words(save(f"word\n{word}\n".encode(encoding)))
    assert words("in.csv", encoding=encoding) == [word]


@pytest.mark.parametrize(
    ("word", "encoding", "read"), [("była", "cp1250", "by³a"), ("café", "mac-roman", "cafŽ")]
)
def test_what_passes_for_windows_1252_is_shown_as_it_is_read(word, encoding, read):
    with pytest.warns(UserWarning, match=f"line 2 has '{read}'.*--encoding"):
        words(save(f"word\n{word}\n".encode(encoding)))
    assert words("in.csv", encoding=encoding) == [word]


@pytest.mark.parametrize("listed", ["créée élevé été bébé", "ääni yö työ pää", "ÉTÉ DÉJÀ À"])
def test_short_lists_of_western_words(listed):
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert words(save("\n".join(["word", *listed.split()]).encode("cp1252"))) == listed.split()


def archive(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as made:
        made.writestr(zipfile.ZipInfo(name), "x")
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "has no rows"),
        ("item,word\n\n", "no rows under its header"),
        ("Title\nitem;token\n1;a, b\n", "its columns are 'item', 'token'$"),
        ("item,token\n1,a\n1,word\n1,b\n", "its columns are 'item', 'token'"),
        (",token\n0,a\n\n1,word\n2,b\n", "its columns are 'token'"),
        ("token\na\nword\nb\n", "if the header is row 3"),
        ("word,word\na,b\n", "columns 1 and 2 .* both named"),
        ("n,word\na,b,c\nd,e,f\n", "every row .* more cells"),
        ('n,word\n1,"a, b"\n2,"c', "row 3 .* does not close"),
        ('n\tword\n1\t"""a"\n2\t"c', "row 3 .* does not close"),
        ("word\né\n".encode() + b"\xe9\n", "line 3 .* not UTF-8"),
        ("word\na\n".encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        ("word\na\n".encode("utf-16")[:-1], "not UTF-16"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "damaged gzip"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"an \.xls .* save it as \.xlsx"),
        (archive("content.xml"), "OpenDocument"),
        (archive("xl/workbook.xml"), "damaged workbook"),
        (archive("xl/workbook.xml")[:40], "damaged workbook"),
        ("<html><table>", "HTML"),
        ('[\n{"word": "a"}\n]', "no list around them"),
        ('{"word": "a"}\n{"word": "b', "line 2 .* not a JSON object"),
        ('{"word": "a", "word": "b"}', "the key 'word' twice"),
        ('{"word": ["a", "b"]}', "put a text there"),
        ('{"n": 1}\n{"token": "a"}', "its columns are 'n', 'token'"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(fstlm.Error, match=message):
        read_table(save(data), column="word")


def test_an_unknown_encoding():
    with pytest.raises(fstlm.Error, match="no encoding 'hex'"):
        words(save(CSV), encoding="hex")


def test_case_tells_two_columns_apart():
    assert words(save("Word,word\na,b\n")) == ["b"]


def test_a_file_that_changes_is_not_mixed_with_its_old_self():
    table = read_table(save(CSV), column="word")
    save(CSV + "4,more,1\n")
    with pytest.raises(fstlm.Error, match="changed while"):
        list(table.rows())


def test_standard_input_is_read_more_than_once(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    assert cells("-") == ROWS


def test_limits_on_input(monkeypatch):
    assert len(words(save("word\n" + "a" * reading.MAX_CELL))[0]) == reading.MAX_CELL
    with pytest.raises(fstlm.LimitError, match=r"row 2 .* 1,000,000 characters"):
        words(save("word\n" + "a" * (reading.MAX_CELL + 1)))
    rezip(book(data=[["word"], ["a"]]), lambda xml: xml + b" " * 40_000_000)
    with pytest.raises(fstlm.LimitError, match="unpacks to 40,0"):
        words("in.xlsx")
    monkeypatch.setattr(decoding, "MAX_BYTES", 500)
    for data in (CSV * 99, gzip.compress(CSV.encode() * 99)):
        with pytest.raises(fstlm.LimitError, match="over 500 bytes"):
            words(save(data))


@pytest.mark.parametrize("rows", [[["a" * 32_768]], [["🦉" * 16_384]], [["a"]] * 5])
def test_limits_of_a_workbook(monkeypatch, rows):
    monkeypatch.setattr(workbooks, "_MAX_ROWS", 5)
    check_fits("out.csv", ["word"], rows)
    check_fits("out.xlsx", ["word"], [["a" * 32_767]] * 4)
    for attempt in (check_fits, write_table):
        with pytest.raises(fstlm.LimitError, match="at most"):
            attempt("out.xlsx", ["word"], rows)
    assert not os.listdir()


def test_text_stays_text():
    risky = ["=1+1", "+A1", "-ing", "@SUM(A1)", " =1", "\t=1", "-1+1", "=="]
    safe = ["-", "--", "+", "=", "@", "-3", "-0,5", "-1e-05", "+4%", "--,", "<b>a</b>", "#N/A"]
    rows = [[word] for word in risky + safe]
    with pytest.warns(UserWarning, match=r"apostrophe .*9 in all"):
        write_table("out.csv", ["=word"], rows)
    assert Path("out.csv").read_text().startswith("'=word\n")
    assert cells("out.csv", "'=word") == [["'" + w] for w in risky] + [[w] for w in safe]
    write_table("out.xlsx", ["=word"], rows, {"model": "=x"})
    made = openpyxl.load_workbook("out.xlsx")
    assert [[cell.value for cell in row] for row in made.active] == [["=word"], *rows]
    assert {c.data_type for sheet in made for row in sheet for c in row if c.value != 1} == {"s"}


@pytest.mark.parametrize("kind", [*FORMATS, "csv.gz"])
def test_pandas_reads_the_result_and_the_record_is_kept(kind):
    values = [0.1 + 0.2, math.inf, math.nan, -1.5]
    record = {"model": "gpt2", "grammars": ["lowercase"]}
    rows = [[np.int64(i), "a", value] for i, value in enumerate(values)]
    write_table(path := f"out.{kind}", ["n", "word", "bits"], rows, record)
    if kind == "xlsx":
        table, found = pd.read_excel(path), dict(pd.read_excel(path, sheet_name=1).values)
        found["grammars"] = json.loads(found["grammars"])
    else:
        found = json.loads(Path(f"{path}.record.json").read_text())
        if kind == "jsonl":
            table = pd.read_json(path, lines=True, precise_float=True)
        else:
            table = pd.read_csv(path, sep="\t" if kind == "tsv" else ",")
    np.testing.assert_allclose(table.bits, values, rtol=1e-15)
    assert float(cells(path)[0][2]) == 0.1 + 0.2
    assert table.n.tolist() == [0, 1, 2, 3]
    assert found == {"format": "fstlm.record", "format_version": 1, **record}
    assert words(path) == ["a"] * 4
    write_table(path, ["word"], [["b"]])
    assert os.listdir() == [path]


def test_a_dataframe(capfd):
    table = pd.DataFrame({"n": pd.array([1, None], "Int64"), "bits": [1 / 3, math.nan]})
    write_frame(table, None)
    assert capfd.readouterr().out == "n\tbits\n1\t0.333333\n\t\n"
    write_frame(table, "out.jsonl")
    assert cells("out.jsonl", "n") == [[1, 0.333333], [None, None]]


def test_nothing_of_the_users_is_overwritten():
    os.link(save(CSV), "link.csv")
    save(CSV, "out.csv.record.json")
    for path, inputs, message in [
        ("link.csv", ["in.csv"], "overwrite an input"),
        ("out.csv", ["out.csv.record.json"], "overwrite an input"),
        ("out.csv", [], "would overwrite 'out.csv.record.json'"),
        ("out.xls", [], r"choose \.tsv"),
    ]:
        with pytest.raises(fstlm.Error, match=message):
            check_destination(path, inputs)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("failure", [KeyboardInterrupt, fstlm.Error])
def test_a_failure_leaves_the_old_result(kind, failure, monkeypatch):
    def rows():
        yield ["new"]
        if failure is KeyboardInterrupt:
            raise KeyboardInterrupt

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_table(f"out.{kind}", ["word"], [["old"]], {"model": "old"})
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(failure):
        write_table(f"out.{kind}", ["word"], rows(), {"model": "new"})
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("missing", [1, 8000])
def test_a_disk_that_fills_at_any_point(kind, missing):
    resource = pytest.importorskip("resource")
    path, rows = f"out.{kind}", [["a" * 200]] * 60
    write_table(path, ["word"], rows)
    size = os.path.getsize(path)
    if kind == "xlsx":  # its sheet is first written unpacked
        with zipfile.ZipFile(path) as made:
            size = made.getinfo("xl/worksheets/sheet1.xml").file_size
    os.remove(path)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - missing, before[1]))
    try:
        with pytest.raises(fstlm.Error, match="cannot write"):
            write_table(path, ["word"], rows, {"model": "new"})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not os.listdir()


def test_what_a_killed_run_left_is_removed():
    save("half", ".out.csv.123.partial")
    write_table("out.csv", ["word"], [["a"]])
    assert os.listdir() == ["out.csv"]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_memory_does_not_grow_with_the_file(kind):
    def peak(count):
        write_table(f"in.{kind}", ["n", "word"], ([i, "a" * 2000] for i in range(count)))
        tracemalloc.start()
        try:
            copy(f"in.{kind}", f"out.{kind}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1500) < 1.2 * peak(150)


def test_a_wrong_column_loads_neither_torch_nor_pandas():
    code = f"""
import sys, fstlm.corpus.tables, fstlm.corpus.reading
for path in {[save(CSV), book(data=[["word"], ["a"]])]}:
    try:
        fstlm.corpus.reading.read_table(path, column="token")
    except fstlm.Error:
        print(sorted({{"torch", "pandas"}} & set(sys.modules)))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(fstlm.__file__).parent.parent)}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=environment, timeout=120
    )
    assert done.stdout == "[]\n[]\n", done.stderr


def test_tables_are_known_by_extension():
    assert all(map(is_table, ["a.CSV", "a.tsv.gz", Path("a.xlsx"), "a.jsonl", "a.xls"]))
    assert not any(map(is_table, ["a.txt", "a.gz", "-", "csv"]))
