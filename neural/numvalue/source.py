"""NumValue as a source. The marker is a token that spells nothing, so the search sums it out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any, TypeAlias, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.errors import Error
from fstlm.neural.numvalue.backbone import tapped
from fstlm.neural.numvalue.markers import MARKER
from fstlm.neural.numvalue.marking import Marking
from fstlm.sources.batches import BatchEvaluator
from fstlm.sources.network import Logits, Network, to_numpy
from fstlm.sources.prompt import Opening, Prompt, read_prompt
from fstlm.sources.softmax import Softmax
from fstlm.sources.source import Context, Distribution, Source
from fstlm.sources.transformer import Checkpoint, TransformerSource
from fstlm.sources.tree import TreeEvaluator
from fstlm.sources.vocabulary import Vocabulary

Vector: TypeAlias = NDArray[np.float32]
Projection: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


class _MarkedNetwork(Network):
    """Lets the ordinary evaluators and their caches serve, though they know only ids and logits.

    A negative id is a marker with a vector of its own, and each row of logits ends with proj(h).
    """

    def __init__(self, model: Any, marker: int, project: Projection) -> None:
        super().__init__(model, borrowed=False)
        self.width: int = model.get_input_embeddings().embedding_dim
        self._marker, self._project = marker, project
        self._vectors: WeakValueDictionary[int, Vector] = WeakValueDictionary()

    def id_of(self, vector: Vector) -> int:
        """Valid while the caller keeps the vector."""
        self._vectors[-id(vector)] = vector
        return -id(vector)

    def __call__(self, **inputs: Any) -> Any:
        ids = inputs.pop("input_ids")
        markers = ids < 0
        vectors = torch.from_numpy(np.array([self._vectors[i] for i in ids[markers].tolist()]))
        with self.running(), tapped(self.model, markers, vectors) as hidden:
            output = super().__call__(input_ids=ids.masked_fill(markers, self._marker), **inputs)
            output.logits = torch.cat([output.logits, self._project(hidden[0])], -1)
        return output


class MarkedCheckpoint:
    """A checkpoint with the marker among its tokens, for every prompt to share."""

    def __init__(
        self,
        plain: Checkpoint,
        marker: int,
        positions: int,
        encode: Callable[[Sequence[str]], torch.Tensor],
        project: Projection,
    ) -> None:
        self.plain, self.marker, self.positions, self.encode = plain, marker, positions, encode
        self.network = _MarkedNetwork(plain.network.model, marker, project)
        self.marking = Marking(plain.tokenizer, marker)
        ordinary, ids = plain.tokenizer.vocabulary, [*plain.tokenizer.ids, marker]
        self.vocabulary = Vocabulary(
            [*ordinary.names, MARKER], [*ordinary.data, b""], ordinary.unit
        )
        self.ids = [ids[index] for index in self.vocabulary.order]
        self.tokens = {i: token for token, i in enumerate(self.ids)}
        self.softmax = Softmax(plain.name, self.ids, plain.tokenizer.eos)


class _Marker(int):
    """The marker as a context's token. To the search it is that token's number."""

    before: Context


class _Ids:
    """The network's id for a context's token."""

    def __init__(self, checkpoint: MarkedCheckpoint) -> None:
        self._ids, self._network = checkpoint.ids, checkpoint.network
        self.projections: WeakKeyDictionary[Context, Vector] = WeakKeyDictionary()

    def __getitem__(self, token: int) -> int:
        if isinstance(token, _Marker):
            return self._network.id_of(self.projections[token.before])
        return self._ids[token]


class NumValueSource(Source):
    """A marker may come anywhere but after another, so that sums over markers are finite.

    Every marker of the text has the projection. Those of the prompt, which is not scored, have
    their numbers' values.
    """

    batch_size, max_live = TransformerSource.batch_size, TransformerSource.max_live

    def __init__(self, checkpoint: MarkedCheckpoint, prompt: Prompt) -> None:
        self._checkpoint, self._marker = checkpoint, checkpoint.tokens[checkpoint.marker]
        network, plain = checkpoint.network, checkpoint.plain
        opening = self._with_values(read_prompt(prompt, plain.tokenizer, None))
        positions, taken = checkpoint.positions, len(opening.ids)
        if taken >= positions:
            raise Error(
                f"with its markers the prompt takes {taken:,} tokens, and {plain.name!r} has room "
                f"for {positions - 1:,}; shorten it"
            )
        room = positions - taken
        super().__init__(plain.name, checkpoint.vocabulary, room, (room + 1) // 2)
        self.prompt = deepcopy(prompt)
        self.dummy_prefix, self.eos_as_bos = opening.dummy_prefix, opening.eos_as_bos

        self._ids = _Ids(checkpoint)
        ids = cast(Sequence[int], self._ids)
        self._tree_depth = plain.abilities.tree_length - taken
        self.tree = TreeEvaluator(network, ids, opening.ids) if self._tree_depth >= 0 else None
        self.batches = BatchEvaluator(network, ids, opening, steps=plain.abilities.steps)

    def _with_values(self, opening: Opening) -> Opening:
        checkpoint = self._checkpoint
        if checkpoint.marker in opening.ids:
            raise Error(f"the prompt holds the token {MARKER}; leave it out, as the model adds it")
        numbers = checkpoint.marking.numbers(opening.ids)
        with checkpoint.network.running():
            self._values = list(to_numpy(checkpoint.encode(list(numbers.values()))))
        markers = dict(zip(numbers, map(checkpoint.network.id_of, self._values), strict=True))
        return opening._replace(ids=_inserted(opening.ids, markers))

    def with_prompt(self, prompt: Prompt) -> "NumValueSource":
        return NumValueSource(self._checkpoint, prompt)

    def forget(self) -> None:
        super().forget()
        self._ids.projections.clear()
        self.batches.forget()
        if self.tree:
            self.tree.forget()

    def tokenize_rest(self, data: bytes) -> list[int]:
        checkpoint = self._checkpoint
        tokenizer = checkpoint.plain.tokenizer
        ids = [tokenizer.ids[token] for token in tokenizer.tokenize(data)]
        markers = dict.fromkeys(checkpoint.marking.numbers(ids), checkpoint.marker)
        return [checkpoint.tokens[i] for i in _inserted(ids, markers)]

    def extend(self, context: Context, token: int) -> Context:
        if token == context.token == self._marker:
            return context  # impossible, but a search that looks ahead would ask for ever more
        return super().extend(context, token)

    def _child(self, parent: Context, token: int) -> Context:
        if token == self._marker:
            token = _Marker(token)
            token.before = parent
        return super()._child(parent, token)

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        checkpoint, wanted = self._checkpoint, dict.fromkeys(contexts)
        for wave in self._waves(wanted):
            for context, row in self._rows(wave):
                self._ids.projections.setdefault(context, row[-checkpoint.network.width :].copy())
                if context in wanted:
                    if context.token == self._marker:
                        row[checkpoint.marker] = -np.inf
                    yield context, checkpoint.softmax(row)

    def _waves(self, wanted: Iterable[Context]) -> list[list[Context]]:
        """Groups to run in turn, since a marker needs the last layer of the token before it."""
        known, needed = self._ids.projections, dict.fromkeys(wanted)
        turns: dict[Context, int] = {}
        for context in wanted:
            unseen = []
            while context.parent and context not in turns and context not in known:
                unseen.append((context, context.parent))
                context = context.parent
            for node, parent in reversed(unseen):
                waits = node.token == self._marker and parent not in known
                turns[node] = turns.get(parent, 0) + waits
                if waits:
                    needed[parent] = None
        waves: list[list[Context]] = [[] for _ in range(max(turns.values(), default=0) + 1)]
        for context in needed:
            waves[turns.get(context, 0)].append(context)
        return waves

    def _rows(self, contexts: list[Context]) -> Iterator[tuple[Context, Logits]]:
        if self.tree:
            yield from self.tree.logits([x for x in contexts if x.depth <= self._tree_depth])
        yield from self.batches.logits([x for x in contexts if x.depth > self._tree_depth])


def _inserted(ids: list[int], markers: dict[int, int]) -> list[int]:
    """Each marker goes before the id with its index."""
    return [j for k, i in enumerate(ids) for j in ((markers[k], i) if k in markers else (i,))]
