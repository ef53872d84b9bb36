"""Which device and precision a model gets, and what records and journals say of them."""

import json
import os
import warnings
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import fstlm
from fstlm.cli import main
from fstlm.model import pipeline_of
from fstlm.scoring import measures
from fstlm.sources import device, placement
from fstlm.sources.huggingface import hub
from fstlm.sources.huggingface.source import TransformerSource
from tests import tiny
from tests.sources.test_torch_source import DEVICES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def saved(tmp_path):
    """A folder in float16, and the bytes that its weights take in float32."""
    model = tiny.save(tmp_path / "model").half()
    model.save_pretrained(tmp_path / "model")
    return str(tmp_path / "model"), 4 * sum(weight.numel() for weight in model.parameters())


def placed(lm):
    record = lm.surprisal("a").attrs["fstlm"]
    return record["device"], record["dtype"]


@pytest.mark.parametrize("kind", DEVICES)
def test_float32_wherever_it_fits_and_else_a_warning_with_the_error(saved, kind, monkeypatch):
    folder, size = saved
    monkeypatch.setattr(placement, "_memory", lambda _: size * 1.3)
    assert placed(fstlm.load(folder, device=kind)) == (kind, "float32")
    monkeypatch.setattr(placement, "_memory", lambda _: size * 1.2)
    with pytest.warns(RuntimeWarning, match=r"so it runs in float16, .* bits on average"):
        assert placed(fstlm.load(folder, device=kind)) == (kind, "float16")
    for dtype, used in {"auto": "float16", "bfloat16": "bfloat16", "float32": "float32"}.items():
        assert placed(fstlm.load(folder, device=kind, dtype=dtype)) == (kind, used)


def test_a_model_in_memory_in_half_precision_gets_the_warning_unless_that_is_asked_for():
    model = tiny.network().bfloat16()
    with pytest.warns(RuntimeWarning, match=r"is in bfloat16, .*\.float\(\)"):
        fstlm.load(model, tiny.byte_level())
    assert placed(fstlm.load(model, tiny.byte_level(), dtype="bfloat16")) == ("cpu", "bfloat16")


def test_a_gpu_is_the_default_and_auto_takes_them_all(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(placement, "_device", torch.device)
    assert placement.spread_over(None) == [torch.device("cuda")]
    devices = placement.spread_over("auto")
    assert devices == [torch.device("cuda", 0), torch.device("cuda", 1)]
    monkeypatch.setattr(placement, "_memory", lambda _: 3000)
    assert placement.fitting_dtype("m", 1000, None, devices) == torch.float32
    with pytest.warns(RuntimeWarning, match="runs in bfloat16.*device='auto'"):
        placement.fitting_dtype("m", 1000, None, devices[:1])


def test_a_model_that_accelerate_has_spread_gives_the_same_values(saved, monkeypatch, tmp_path):
    expected = fstlm.load(saved[0], device="auto").logprob("ab ab a")
    original, asked = AutoModelForCausalLM.from_pretrained, []
    parts = dict.fromkeys(["wte", "wpe", "ln_f", "h.0"], "cpu") | {"h.1": "disk"}
    layout = {f"transformer.{part}": where for part, where in parts.items()} | {"lm_head": "cpu"}

    def on_two(*arguments, device_map, **options):
        asked.append(device_map)
        return original(*arguments, device_map=layout, offload_folder=tmp_path, **options)

    monkeypatch.setattr(hub, "spread_over", lambda _: [torch.device("cpu")] * 2)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", on_two)
    lm = fstlm.load(saved[0], device="auto")
    assert asked == ["auto"]
    assert lm.logprob("ab ab a") == pytest.approx(expected, abs=1e-4)


def test_autocast_changes_neither_the_way_nor_the_values():
    expected = fstlm.load(tiny.network(), tiny.byte_level()).logprob("ab ab a")
    with torch.autocast("cpu"):
        lm = fstlm.load(tiny.network(), tiny.byte_level())
        assert lm.logprob("ab ab a") == expected
    assert pipeline_of(lm).source.pretrained.abilities.way == "tree"


def test_apples_lack_of_memory_is_named_and_other_errors_pass():
    for message, kind in {"MPS backend out of memory": fstlm.LimitError, "x": RuntimeError}.items():
        with pytest.raises(kind), device.explaining_memory(torch.device("cpu")):
            raise RuntimeError(message)


@pytest.fixture
def interrupted(saved, monkeypatch, tmp_path):
    """The arguments of a job that has stopped after two of its four texts."""
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("a\nab\nb a\nba\n")
    line = ["surprisal", "in.txt", "-o", "out.tsv", "--model", saved[0], "--device", "cpu"]
    score = measures.Scorer.score

    def two(*arguments):
        for count, result in enumerate(score(*arguments)):
            if count == 2:
                raise KeyboardInterrupt
            yield result

    with monkeypatch.context() as patch:
        patch.setattr(measures.Scorer, "score", two)
        assert main(line) == 130
    return [*line, "--resume"]


def test_resuming_checks_the_precision_really_used(interrupted, monkeypatch, capfd):
    journal = Path("out.tsv.journal").read_bytes()
    monkeypatch.setattr(placement, "_memory", lambda _: 1)
    with warnings.catch_warnings(action="ignore"):
        assert main(interrupted) == 1
    assert "now it is float16; resume with --dtype float32" in capfd.readouterr().err
    assert Path("out.tsv.journal").read_bytes() == journal
    assert main([*interrupted, "--dtype", "float32"]) == 0
    record = json.loads(Path("out.tsv.record.json").read_text())
    assert '"device": "cpu"' in json.dumps(record) and '"dtype": "float32"' in json.dumps(record)


def test_resuming_checks_the_device(interrupted, monkeypatch, capfd):
    monkeypatch.setattr(TransformerSource, "placement", lambda _: ("cuda", "float32"))
    assert main(interrupted) == 1
    assert "now it is cuda; resume with --device cpu" in capfd.readouterr().err


def test_a_journal_that_names_neither_still_resumes(interrupted, capfd):
    journal = Path("out.tsv.journal")
    older = journal.read_text().replace(',"device":"cpu","dtype":"float32"', "")
    assert "float32" not in older
    header, *lines = older.replace('"version": 2', '"version": 1').splitlines()
    journal.write_text("\n".join([header, *(json.dumps(json.loads(x)[:3]) for x in lines), ""]))
    assert main([*interrupted, "--dtype", "float16"]) == 1
    assert "dtype was None" in capfd.readouterr().err
    assert main(interrupted) == 0
    assert len(Path("out.tsv").read_text().splitlines()) == 6 and not os.path.exists(journal)
