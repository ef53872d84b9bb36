"""The published form as a source, whose markers carry a guess of the number to come."""

from collections.abc import Container, Iterator

import torch

from fstlm.neural.numvalue.source import NumValueSource
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated


class ProjectingSource(NumValueSource):
    """A marker may come anywhere but after another, and has the embedding proj(h)."""

    def _vector_after(self, context: Context) -> torch.Tensor:
        return self._vectors[context]

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        for group in self._rounds(contexts):
            for found, logits in super()._logits(group):
                yield self._keep_projections(found, logits, contexts)

    @torch.inference_mode()
    def _keep_projections(
        self, found: list[Context], logits: torch.Tensor, wanted: Container[Context]
    ) -> Evaluated:
        """Caches the projections, masks a second marker, and returns the wanted contexts."""
        projections = logits[:, -self.pretrained.network.width :]
        for context, projection in zip(found, projections, strict=True):
            # A copy, since a view would keep the logits of the whole pass.
            self._vectors.setdefault(context, projection.float().clone())
        marked = [row for row, context in enumerate(found) if context.token == self._marker]
        logits[marked, self.pretrained.marker] = -torch.inf
        keep = [row for row, context in enumerate(found) if context in wanted]
        return Evaluated([found[row] for row in keep], logits[keep])

    def _rounds(self, wanted: dict[Context, int]) -> list[dict[Context, int]]:
        """Splits contexts into successive passes, since a marker needs the state before it."""
        known, needed = self._vectors, dict(wanted)
        turns: dict[Context, int] = {}
        for context, text in wanted.items():
            unseen = []
            while context.parent and context not in turns and context not in known:
                unseen.append((context, context.parent))
                context = context.parent
            for node, parent in reversed(unseen):
                waits = node.token == self._marker and parent not in known
                turns[node] = turns.get(parent, 0) + waits
                if waits:
                    needed.setdefault(parent, text)
        rounds: list[dict[Context, int]] = [{} for _ in range(max(turns.values(), default=0) + 1)]
        for context, text in needed.items():
            rounds[turns.get(context, 0)][context] = text
        return rounds
