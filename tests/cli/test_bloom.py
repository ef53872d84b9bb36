"""`fstlm probe`, its pictures, and `--ablate` in the other commands."""

import io
import json
import os
from pathlib import Path

import distributed
import pandas as pd
import pytest
import torch

import fstlm
from fstlm.cli import main
from fstlm.neural import bloom
from tests import DATA, tiny
from tests.neural.bloom_models import load, network, tokenizer

FEW = bloom.TRIPLETS[:4]
TEXT = "The doctor examined the child and the doctor"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    network().save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def lm():
    return load(network())


@pytest.fixture
def run(folder, monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(FEW).to_csv("few.csv", index=False)
    Path("in.txt").write_text(f"{TEXT}\n")

    def run(line, *more):
        command, *arguments = line.split()
        try:
            own = [] if "--model" in (*arguments, *more) else ["--model", folder]
            status = main([command, *own, *arguments, *more])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return status, out, err.removeprefix(f"fstlm: loading {folder}\n")

    return run


def assert_table(out, expected):
    table = pd.read_csv(io.StringIO(out), sep="\t")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-6, atol=1e-4)


def test_the_default_table(run, lm):
    status, out, err = run("probe")
    assert (status, err) == (0, "")
    header, *rows = (line.split("\t") for line in out.splitlines())
    assert header == ["layer", "head", "hit", "selectivity", "miss_rate", "fp_ratio", "strong"]
    assert {row[-1] for row in rows} <= {"true", "false"}
    assert_table(out, bloom.find_heads(lm)[header])


@pytest.mark.parametrize(
    "options, call, label",
    [
        (
            "signature --triplets few.csv --intervals --seed 3",
            lambda lm: bloom.find_heads(lm, triplets=FEW, seed=3),
            "strong, outlined",
        ),
        ("types --trials 2", lambda lm: bloom.head_types(lm, trials=2), "previous token"),
        (
            "capacity --heads L0H1 --heads l1h0 --loads 1,2,9 --length 9 --trials 4",
            lambda lm: bloom.capacity_curve(lm, "L0H1,L1H0", loads=[1, 2, 9], length=9, trials=4),
            "L1H0: m = ",
        ),
        (
            "similarity --heads all --triplets few.csv",
            lambda lm: bloom.similarity_curve(lm, triplets=FEW),
            "L1H3",
        ),
        (
            "natural in.txt --heads L1H1 --intervals",
            lambda lm: bloom.natural_text(lm, TEXT, "L1H1"),
            "selectivity",
        ),
        (
            "ablation --heads L0H1 --controls 1 --triplets few.csv",
            lambda lm: bloom.ablation_effects(lm, "L0H1", controls=1, triplets=FEW),
            None,
        ),
        (
            "memories in.txt --heads L0H1 --cutoff 0.2",
            lambda lm: bloom.mark_by_head(lm, TEXT, "L0H1", cutoff=0.2),
            None,
        ),
        (
            "filter in.txt --bits 8 --hashes 1",
            lambda lm: bloom.mark_by_filter(lm, TEXT, 8, 1),
            None,
        ),
        (
            "types --trials 1 --ablate L0H0",
            lambda lm: bloom.head_types(bloom.ablate(lm, "L0H0"), trials=1),
            None,
        ),
    ],
)
def test_each_experiment(run, lm, options, call, label):
    status, out, err = run(f"probe --experiment {options} {'--plot p.svg' if label else ''}")
    assert (status, err) == (0, "")
    assert_table(out, call(lm))
    assert label is None or label in Path("p.svg").read_text("utf-8")


def test_the_strong_heads_are_the_default_and_are_recorded(run, gpt2, monkeypatch):
    monkeypatch.setattr(fstlm, "load", lambda *_, **__: gpt2)
    pd.DataFrame(FEW[:1]).to_csv("one.csv", index=False)
    assert run("probe --triplets one.csv -o heads.jsonl")[0] == 0
    rows = map(json.loads, Path("heads.jsonl").read_text().splitlines())
    strong = [f"L{row['layer']}H{row['head']}" for row in rows if row["strong"] is True]
    assert run("probe --experiment ablation --triplets one.csv -o out.csv")[0] == 0
    assert json.loads(Path("out.csv.record.json").read_text())["heads"] == strong
    assert "L0H1" in strong and pd.read_csv("out.csv").heads[1] == ",".join(strong)


@pytest.mark.parametrize("method", ["mean", "zero"])
def test_surprisal_with_heads_ablated(run, lm, method):
    option = "--ablate-with zero" if method == "zero" else ""
    assert run(f"surprisal in.txt --ablate L1H2 --ablate l0h1 {option} -o out.tsv")[0] == 0
    expected = bloom.ablate(lm, "L0H1,L1H2", method).surprisal([TEXT])
    assert_table(Path("out.tsv").read_text(), expected)
    assert (expected.surprisal_bits - lm.surprisal([TEXT]).surprisal_bits).abs().max() > 0.1
    record = json.loads(Path("out.tsv.record.json").read_text())
    assert (record["ablate"], record["ablate_with"]) == (["L0H1", "L1H2"], method)


def save_without_l1h2(folder, model, its_tokenizer):
    width = model.config.hidden_size // 4
    with torch.no_grad():
        model.transformer.h[1].attn.c_proj.weight[2 * width : 3 * width] = 0
    model.save_pretrained(folder)
    its_tokenizer.save_pretrained(folder)


@pytest.mark.parametrize(
    "line",
    [
        "score in.txt --prompt The",
        "surprisal in.txt --grammar lowercase",
        "next The --top 2 --threshold 0.05",
        "sample --seed 1 --max-symbols 60",
        "probe --experiment filter in.txt",
    ],
)
def test_every_command_ablates(run, line):
    save_without_l1h2("edited", network(), tokenizer())
    status, out, _ = run(f"{line} --ablate L1H2 --ablate-with zero")
    assert status == 0 and out == run(f"{line} --model edited")[1] != run(line)[1]


def test_a_worker_that_outlives_its_jobs_ablates_as_each_asks(run, lm):
    local = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    jobs = {
        "--ablate L1H2": bloom.ablate(lm, "L1H2"),
        "": lm,
        "--ablate L1H2 --ablate-with zero": bloom.ablate(lm, "L1H2", "zero"),
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        for options, expected in jobs.items():
            line = f"surprisal in.txt {options} --scheduler {cluster.scheduler_address}"
            status, out, err = run(line)
            assert status == 0, err
            assert_table(out, expected.surprisal([TEXT]))


def test_the_record_has_the_settings_that_were_used(run):
    line = "probe --experiment capacity --heads L1H0,L00H1,L0H1 --loads 2,3 --length 4 -o out.tsv"
    assert run(line)[0] == 0
    record = json.loads(Path("out.tsv.record.json").read_text())
    expected = {"heads": ["L0H1", "L1H0"], "loads": [2, 3], "length": 4, "trials": 30, "seed": 0}
    assert expected.items() <= record.items()


@pytest.mark.parametrize(
    "line, message",
    [
        ("score --text ab --ablate L0H0", "add --ablate-with zero"),
        ("probe --experiment natural --text aba", "choose heads with --heads"),
        ("probe --experiment similarity", "give triplets of your own"),
    ],
)
def test_a_model_without_english_is_told_a_way_out_that_the_command_has(run, line, message):
    tiny.save("small")
    status, _, err = run(f"{line} --model small")
    assert status == 1 and message in err


@pytest.mark.parametrize("kind", ["bigram", "hici", "numvalue"])
@pytest.mark.parametrize("line", ["probe", "score in.txt --ablate L0H0"])
def test_folders_of_other_kinds_are_refused(run, line, kind):
    status, out, err = run(line, "--model", str(DATA / f"{kind}.v1"))
    assert (status, out) == (1, "") and "no causal Hugging Face model" in err


def test_a_job_resumes_only_with_the_same_heads(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("fstlm.cli.model_job.write_table", interrupt)
        assert run("surprisal in.txt -o out.tsv --ablate L0H1,L1H2")[0] == 130
    resume = "surprisal in.txt -o out.tsv --resume"
    for options in ("", "--ablate L0H1"):
        assert "ablate was" in run(f"{resume} {options}")[2]
    assert "ablate_with was" in run(f"{resume} --ablate L0H1,L1H2 --ablate-with zero")[2]
    assert run(f"{resume} --ablate L01H2,L0H1,L0H1 --ablate-with mean")[0] == 0


@pytest.mark.parametrize(
    "line, message",
    [
        ("probe --heads 0.1", "as in L0H1"),
        ("probe --heads L9H0", "has no head L9H0"),
        ("probe --trials 3", "--trials is for --experiment types or capacity"),
        ("probe in.txt", "'in.txt' is for --experiment natural"),
        ("probe --experiment natural", "needs texts"),
        ("probe --experiment natural few.csv", "is a table"),
        ("probe --experiment natural absent.txt", "absent.txt"),
        ("probe --experiment memories in.txt", "reads one head"),
        ("probe --experiment ablation --heads all", "--heads all is not"),
        ("probe --experiment capacity", "no strong head"),
        ("probe --experiment capacity --loads 5,x", "must be counts"),
        ("probe --experiment types --trials 0", "--trials=0"),
        ("probe --triplets few.csv -o few.csv", "overwrite an input"),
        ("probe --triplets gap.csv", "row 3 of 'gap.csv' has no near_miss"),
        ("probe --plot p.jpg", ".png, .svg or .pdf"),
        ("probe --plot p.svg -o p.svg", "would overwrite"),
        ("score in.txt --ablate L0", "as in L0H1"),
        ("score in.txt --ablate L0H7", "heads are 0 to 3"),
        ("next The --ablate-with zero", "add --ablate"),
    ],
)
def test_refusals(run, line, message):
    Path("gap.csv").write_text("repeat,near_miss,no_repeat\na a,a b,b c\na a,,b c\n")
    status, out, err = run(line)
    assert status and not out and message in err and err.count("\n") == 1
    assert sorted(os.listdir()) == ["few.csv", "gap.csv", "in.txt"]


def test_a_no_break_space_in_a_triplet_gets_a_warning(run):
    pd.DataFrame(FEW).replace("a prescription", "a\xa0prescription", regex=True).to_csv("odd.csv")
    status, _, err = run("probe --triplets odd.csv")
    assert status == 0 and "U+00A0" in err


def test_plot_refuses_other_tables_and_says_what_it_leaves_out(lm, tmp_path):
    with pytest.raises(fstlm.Error, match="give rows of find_heads"):
        bloom.plot(bloom.mark_by_filter(lm, TEXT), tmp_path / "p.png")
    table = bloom.similarity_curve(lm, triplets=FEW[:1])
    with pytest.warns(RuntimeWarning, match="first 10 heads"):
        bloom.plot(pd.concat([table, table.assign(layer=table.layer + 2)]), tmp_path / "p.png")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
