"""NumValue as a source. The marker is a token that spells nothing, so the search sums it out."""

from collections.abc import Callable, Container, Iterator, Sequence
from copy import deepcopy
from typing import Any, NoReturn, TypeAlias, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch

from fstlm.errors import Error
from fstlm.neural.numvalue.backbone import tapped
from fstlm.neural.numvalue.markers import MARKER
from fstlm.neural.numvalue.marking import Marking
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.source import DecoderSource, Pretrained
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.prompt import Opening, Prompt, read_prompt
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated
from fstlm.sources.vocabulary import Vocabulary

Projection: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


class _MarkedNetwork(Network):
    """Lets the ordinary evaluators and their caches serve, though they know only ids and logits.

    A negative id is a marker with a vector of its own, and each row of logits ends with proj(h).
    """

    def __init__(self, model: Any, marker: int, project: Projection) -> None:
        super().__init__(model, borrowed=False)
        self.width: int = model.get_input_embeddings().embedding_dim
        self._marker, self._project = marker, project
        self._vectors: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()

    def id_of(self, vector: torch.Tensor) -> int:
        """Valid while the caller keeps the vector."""
        self._vectors[-id(vector)] = vector
        return -id(vector)

    def __call__(self, **inputs: Any) -> Any:
        ids = inputs.pop("input_ids")
        markers = ids < 0
        given = [self._vectors[i].to(ids.device) for i in ids[markers].tolist()]
        vectors = torch.stack(given) if given else torch.empty(0)
        with self.running(), tapped(self.model, markers, vectors) as hidden:
            output = super().__call__(input_ids=ids.masked_fill(markers, self._marker), **inputs)
            output.logits = torch.cat([output.logits, self._project(hidden[0])], -1)
        return output


class MarkedPretrained:
    """A pretrained model with the marker among its tokens, for every prompt to share."""

    def __init__(
        self,
        plain: Pretrained,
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
        self.columns = Columns(plain.name, self.ids, plain.tokenizer.eos)


class _Marker(int):
    """The marker as a context's token. To the search it is that token's number."""

    before: Context


class _Ids:
    """The network's id for a context's token."""

    def __init__(self, pretrained: MarkedPretrained) -> None:
        self._ids, self._network = pretrained.ids, pretrained.network
        self.projections: WeakKeyDictionary[Context, torch.Tensor] = WeakKeyDictionary()

    def __getitem__(self, token: int) -> int:
        if isinstance(token, _Marker):
            return self._network.id_of(self.projections[token.before])
        return self._ids[token]


class NumValueSource(DecoderSource):
    """A marker may come anywhere but after another, so that sums over markers are finite.

    Every marker of the text has the projection. Those of the prompt, which is not scored, have
    their numbers' values.
    """

    def __init__(self, pretrained: MarkedPretrained, prompt: Prompt) -> None:
        self.pretrained, self._marker = pretrained, pretrained.tokens[pretrained.marker]
        network, plain = pretrained.network, pretrained.plain
        opening = self._with_values(read_prompt(prompt, plain.tokenizer, None))
        positions, taken = pretrained.positions, len(opening.ids)
        if taken >= positions:
            raise Error(
                f"with its markers the prompt takes {taken:,} tokens, and {plain.name!r} has room "
                f"for {positions - 1:,}; shorten it"
            )
        self._marked_ids = _Ids(pretrained)
        super().__init__(
            network,
            plain.abilities,
            pretrained.vocabulary,
            pretrained.columns,
            cast(Sequence[int], self._marked_ids),
            opening,
            positions - taken,
        )
        self._open(plain.tokenizer, opening)
        self.prompt = deepcopy(prompt)

    def __getstate__(self) -> NoReturn:
        raise Error(
            "a NumValue source cannot be pickled or copied; save the model to a folder, and call "
            "fstlm.load on that where it is needed"
        )

    def _with_values(self, opening: Opening) -> Opening:
        pretrained = self.pretrained
        if pretrained.marker in opening.ids:
            raise Error(f"the prompt holds the token {MARKER}; leave it out, as the model adds it")
        numbers = pretrained.marking.numbers(opening.ids)
        with pretrained.network.running():
            self._values = list(pretrained.encode(list(numbers.values())).float())
        markers = dict(zip(numbers, map(pretrained.network.id_of, self._values), strict=True))
        return opening._replace(ids=_inserted(opening.ids, markers))

    def with_prompt(self, prompt: Prompt) -> "NumValueSource":
        return NumValueSource(self.pretrained, prompt)

    def forget(self) -> None:
        super().forget()
        self._marked_ids.projections.clear()

    def _from_tokenizer(self, tokens: list[int]) -> list[int]:
        pretrained = self.pretrained
        ids = [self.tokenizer.ids[token] for token in tokens]
        markers = dict.fromkeys(pretrained.marking.numbers(ids), pretrained.marker)
        return [pretrained.tokens[i] for i in _inserted(ids, markers)]

    def extend(self, context: Context, token: int) -> Context:
        if token == context.token == self._marker:
            return context  # impossible, but a search that looks ahead would ask for ever more
        return super().extend(context, token)

    def _child(self, parent: Context, token: int) -> Context:
        if token == self._marker:
            token = _Marker(token)
            token.before = parent
        return super()._child(parent, token)

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        for wave in self._waves(contexts):
            for found, logits in super()._logits(wave):
                yield self._keep_projections(found, logits, contexts)

    @torch.inference_mode()
    def _keep_projections(
        self, found: list[Context], logits: torch.Tensor, wanted: Container[Context]
    ) -> Evaluated:
        """Also forbids a second marker, and leaves out what ran only for its projection."""
        projections = logits[:, -self.pretrained.network.width :]
        for context, projection in zip(found, projections, strict=True):
            # A copy, since a view would keep the logits of the whole pass.
            self._marked_ids.projections.setdefault(context, projection.float().clone())
        marked = [row for row, context in enumerate(found) if context.token == self._marker]
        logits[marked, self.pretrained.marker] = -torch.inf
        keep = [row for row, context in enumerate(found) if context in wanted]
        return Evaluated([found[row] for row in keep], logits[keep])

    def _waves(self, wanted: dict[Context, int]) -> list[dict[Context, int]]:
        """Groups to run in turn, since a marker needs the last layer of the token before it."""
        known, needed = self._marked_ids.projections, dict(wanted)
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
        waves: list[dict[Context, int]] = [{} for _ in range(max(turns.values(), default=0) + 1)]
        for context, text in needed.items():
            waves[turns.get(context, 0)][context] = text
        return waves


def _inserted(ids: list[int], markers: dict[int, int]) -> list[int]:
    """Each marker goes before the id with its index."""
    return [j for k, i in enumerate(ids) for j in ((markers[k], i) if k in markers else (i,))]
