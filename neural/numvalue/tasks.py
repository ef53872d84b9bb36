"""Generated problems as data for the loop, and the problems that it never trains on."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from random import Random
from typing import Any

import numpy as np

from fstlm.errors import Error, whole_number
from fstlm.neural.data import Data, pad
from fstlm.neural.model import IGNORE, Batch
from fstlm.neural.numvalue.problems import TASKS, Problem, draw_problem
from fstlm.neural.tokenizers import dump_tokenizer, ends, restore_tokenizer

_MAX_DIGITS = 100
_HELD_OUT = 256  # problems, or one for each task and length if that is more
_TRIES = 30  # for each test problem wanted; short numbers have few


class Tasks(Data):
    """Generated problems about numbers, such as `12 + 34 = 46`, as data for `train`.

    They follow NUPA (Yang et al., arXiv 2411.03766). The wording, the small exponents, the shorter
    operands and rounding halves up are our choices. Operands are positive.

    A task is an operation and a form, such as `add/float`. The forms are `integer`, `float`,
    `fraction` and `scientific`.

    | Operations | Forms | Example |
    |---|---|---|
    | `add`, `subtract`, `multiply` | All | `1/2 + 1/3 = 5/6` |
    | `max`, `min` | All | `9.11 max 9.9 = 9.9` |
    | `divide` | `integer`, `fraction` | `12 / 8 = 3/2` |
    | `floordiv`, `mod` | `integer` | `17 % 5 = 2` |
    | `digit_max`, `digit_add` | `integer`, `float` | `58 dadd 7 = 55` |
    | `get_digit`, `length` | `integer`, `float` | `digit 0 3.14 = 3` |
    | `count` | `integer` | `count 1 121 = 2` |
    | `to_float` | `fraction`, `scientific` | `float 1/8 = 0.125` |
    | `to_scientific`, `round` | `integer`, `float` | `round 2 1250 = 1.3e3` |

    A problem's *length* counts the digits of an integer or a denominator, or else the decimals, in
    its longer operand. Each row's task and length are drawn uniformly. The held-out loss scores the
    answers of up to 256 of the `test_problems`, or one for each task and length if that is more.

    Args:
        tokenizer: The model's tokenizer, which must be able to spell the problems.
        digits: The greatest length of a problem, up to 100.
        names: Tasks such as `"add/float"`, or operations such as `"add"`, which stand for all their
            forms. The default is all tasks.
        whole: The share of rows whose question is scored too. In the others the question is a
            prompt, and only the answer is scored.
    """

    def __init__(
        self,
        tokenizer: Any,
        digits: int = 4,
        names: Iterable[str] | None = None,
        *,
        whole: float = 0.125,
    ) -> None:
        self._digits = whole_number("digits", digits, least=1)
        if self._digits > _MAX_DIGITS:
            raise Error(f"digits={digits} must be at most {_MAX_DIGITS}")
        if not isinstance(whole, int | float) or not 0 <= whole <= 1:
            raise Error(f"whole={whole!r:.60} must be a number from 0 to 1")
        self._names, self._whole = _chosen(names), float(whole)
        self._bos, self._eos = ends(tokenizer)
        stored = dump_tokenizer(tokenizer)
        self._tokenizer = restore_tokenizer(stored).backend_tokenizer
        self._require_spelling()
        plan = json.dumps([self._names, self._digits, self._whole]).encode()
        self.digest = hashlib.sha256(plan + stored.tobytes()).hexdigest()

    def _require_spelling(self) -> None:
        """Refuses a tokenizer that would silently drop or replace a character of a problem."""
        random = Random(0)
        for task in self._names:
            for length in 1, self._digits:
                problem = draw_problem(task, length, random)[0]
                line = f"{problem.question} {problem.answer} 0123456789"
                try:
                    ids = self._tokenizer.encode(line, add_special_tokens=False).ids
                except Exception:  # as one with no unknown token does
                    ids = []
                if self._tokenizer.decode(ids).replace(" ", "") != line.replace(" ", ""):
                    raise Error(f"the tokenizer cannot spell {line!r:.60}; use another")

    def test_problems(self, count: int) -> list[Problem]:
        """Returns problems that training never sees. They are the same at every call.

        A hash of the set of a problem's operand values reserves one problem in ten for testing. So
        training never has those operands together, in any order, spelling or task.

        Args:
            count: The most problems for each task and length. Short numbers leave few, or none.

        Returns:
            Distinct named tuples with a `task`, a `length`, a `question` and an `answer`. The
                question ends with `=`, and in training a space comes before the answer.
        """
        count = whole_number("count", count, least=1)
        problems: list[Problem] = []
        for task in self._names:
            for length in range(1, self._digits + 1):
                random, found = Random(f"{task} {length}"), dict[Problem, None]()
                for _ in range(_TRIES * max(count, 10)):
                    problem, for_testing = draw_problem(task, length, random)
                    if for_testing:
                        found[problem] = None
                    if len(found) == count:
                        break
                problems += found
        return problems

    def draw(self, random: np.random.Generator, size: int) -> Batch:
        own = Random(int(random.integers(1 << 63)))
        problems = [self._training_problem(own) for _ in range(size)]
        return self._batch(problems, [own.random() < self._whole for _ in problems])

    def held_out(self, size: int) -> Iterator[Batch]:
        """Yields batches of test problems, in which only the answers are scored."""
        for first in range(0, len(self._held), size):
            problems = self._held[first : first + size]
            yield self._batch(problems, [False] * len(problems))

    @cached_property
    def _held(self) -> list[Problem]:
        problems = self.test_problems(max(_HELD_OUT // (len(self._names) * self._digits), 1))
        if not problems:
            raise Error("these tasks have too few problems to hold any out; allow more digits")
        return problems

    def _training_problem(self, random: Random) -> Problem:
        task, length = random.choice(self._names), random.randint(1, self._digits)
        while True:
            problem, for_testing = draw_problem(task, length, random)
            if not for_testing:
                return problem

    def _batch(self, problems: list[Problem], whole: list[bool]) -> Batch:
        lines = [f"{problem.question} {problem.answer}" for problem in problems]
        encoded = [self._tokenizer.encode(line, add_special_tokens=False) for line in lines]
        batch = pad([[self._bos, *line.ids, self._eos] for line in encoded])
        for row, (problem, line) in enumerate(zip(problems, encoded, strict=True)):
            if not whole[row]:
                given = sum(end <= len(problem.question) for _, end in line.offsets)
                batch.targets[row, :given] = IGNORE
        return batch


def _chosen(names: Iterable[str] | None) -> list[str]:
    if names is None:
        return list(TASKS)
    if isinstance(names, str) or not isinstance(names, Iterable) or not (names := list(names)):
        raise Error(f"names={names!r:.60} must be a list of tasks, such as ['add', 'max/float']")
    operations = {task: task.partition("/")[0] for task in TASKS}
    for name in names:
        if not isinstance(name, str) or name not in {*TASKS, *operations.values()}:
            near = [task for task in TASKS if operations[task] == str(name).partition("/")[0]]
            known = ", ".join(near or dict.fromkeys(operations.values()))
            raise Error(f"there is no task {name!r:.60}; choose from {known}")
    return [task for task in TASKS if task in names or operations[task] in names]
