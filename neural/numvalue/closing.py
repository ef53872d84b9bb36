"""The closing form as a source, whose markers carry the value of the number just written."""

from collections.abc import Iterator

import torch

from fstlm.neural.numvalue.marking import ClosingMarking
from fstlm.neural.numvalue.source import NumValueSource
from fstlm.sources.edits import Edit
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated


class ClosingSource(NumValueSource):
    """A marker may come only after a token in which a number ends, and has its embedding f(x)."""

    def tokenize(self, data: bytes) -> list[int]:
        return self._after_prompt(super().tokenize(data))

    def tokenize_edited(self, raw: bytes, edits: list[Edit]) -> list[int]:
        return self._after_prompt(super().tokenize_edited(raw, edits))

    def _after_prompt(self, tokens: list[int]) -> list[int]:
        """Places the markers again, since the prompt may end in a number or in part of one."""
        if self._number_before(self.start) is None:
            return tokens
        pretrained = self.pretrained
        ids = [pretrained.ids[token] for token in tokens if token != self._marker]
        return pretrained.marked_tokens(ids, self._plain_opening)

    def _number_before(self, context: Context) -> str | None:
        def backwards(node: Context) -> Iterator[int]:
            while node.parent:
                yield self.pretrained.ids[node.token]
                node = node.parent
            yield from reversed(self._plain_opening)

        marking = self.pretrained.marking
        assert isinstance(marking, ClosingMarking)
        return marking.last_number(backwards(context))

    def _vector_after(self, context: Context) -> torch.Tensor:
        if context not in self._vectors:
            # There is no number if the window restarted between the number and its marker.
            with self.network.running():
                vectors = self.pretrained.encode([self._number_before(context) or "0"])
            self._vectors[context] = vectors[0].float()
        return self._vectors[context]

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        for found, logits in super()._logits(contexts):
            without = [row for row, x in enumerate(found) if self._number_before(x) is None]
            with torch.inference_mode():
                logits[without, self.pretrained.marker] = -torch.inf
            yield Evaluated(found, logits)
