"""This back end against the harness's own, on the three small tasks of the tests.

python benchmarks/harness.py
"""

import os
import time
from pathlib import Path

import lm_eval
from common import MODEL
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import fstlm
from fstlm.harness import HarnessModel
from fstlm.model import pipeline_of


class _AfterBos(HFLM):
    """GPT-2's tokenizer adds no BOS, whatever the harness asks of it."""

    def _encode_pair(self, context, continuation):
        before, after = super()._encode_pair(context, continuation)
        return [self.prefix_token_id, *before], after


def main() -> None:
    os.chdir(Path(__file__).parent.parent / "tests" / "data" / "harness_tasks")
    manager = TaskManager(include_path=".", include_defaults=False)
    lm = fstlm.load(MODEL, device="cpu")
    models = {
        "hf": HFLM(MODEL, device="cpu", batch_size=16),
        "hf with BOS": _AfterBos(MODEL, device="cpu", batch_size=16),
        "fstlm": HarnessModel(lm),
    }

    def run(model, task):
        start = time.process_time()
        found = lm_eval.simple_evaluate(
            model, tasks=[task], task_manager=manager, bootstrap_iters=0
        )
        return found, time.process_time() - start

    run(models["hf"], "local_choice")  # the first run pays for imports
    for task in ("local_choice", "local_perplexity", "local_generation"):
        pipeline_of(lm).source.forget()
        for name, model in models.items():
            found, seconds = run(model, task)
            scores = {k: v for k, v in found["results"][task].items() if k.endswith(",none")}
            print(f"{task}, {name}: {seconds:.2f} s of CPU, {scores}")
            print([sample["filtered_resps"] for sample in found["samples"][task]], flush=True)


if __name__ == "__main__":
    main()
