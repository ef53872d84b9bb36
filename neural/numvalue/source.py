"""NumValue as a source. The marker is a token that spells nothing, so the search sums it out."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NoReturn, TypeAlias, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch

from fstlm.errors import Error
from fstlm.neural.numvalue.backbone import marker_hooks
from fstlm.neural.numvalue.markers import MARKER
from fstlm.neural.numvalue.marking import Marking
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.source import DecoderSource, Pretrained
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.prompt import Opening, Prompt, read_prompt
from fstlm.sources.source import Context
from fstlm.sources.vocabulary import Vocabulary

Projection: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


class _MarkedNetwork(Network):
    """A network that hides the markers' vectors from the evaluators, which see only ids and logits.

    A negative id is a marker with a vector of its own. In the published form each row of logits
    ends with proj(h).
    """

    def __init__(self, model: Any, marker: int, project: Projection | None) -> None:
        super().__init__(model, borrowed=False)
        self.width: int = model.get_input_embeddings().embedding_dim
        self._marker, self._project = marker, project
        self._vectors: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()

    def id_of(self, vector: torch.Tensor) -> int:
        """Returns a negative id for the vector, which is valid while the caller keeps it."""
        self._vectors[-id(vector)] = vector
        return -id(vector)

    def __call__(self, **inputs: Any) -> Any:
        ids = inputs.pop("input_ids")
        markers = ids < 0
        given = [self._vectors[i].to(ids.device) for i in ids[markers].tolist()]
        vectors = torch.stack(given) if given else torch.empty(0)
        with self.running(), marker_hooks(self.model, markers, vectors) as hidden:
            output = super().__call__(input_ids=ids.masked_fill(markers, self._marker), **inputs)
            if self._project is not None:
                output.logits = torch.cat([output.logits, self._project(hidden[0])], -1)
        return output


class MarkedPretrained:
    """A pretrained model with the marker among its tokens, for every prompt to share."""

    def __init__(
        self,
        plain: Pretrained,
        marker: int,
        marking: Marking,
        positions: int,
        encode: Callable[[Sequence[str]], torch.Tensor],
        project: Projection | None,
    ) -> None:
        self.plain, self.marker, self.positions, self.encode = plain, marker, positions, encode
        self.network = _MarkedNetwork(plain.network.model, marker, project)
        self.marking = marking
        ordinary, ids = plain.tokenizer.vocabulary, [*plain.tokenizer.ids, marker]
        self.vocabulary = Vocabulary(
            [*ordinary.names, MARKER], [*ordinary.data, b""], ordinary.unit
        )
        self.ids = [ids[index] for index in self.vocabulary.order]
        self.tokens = {i: token for token, i in enumerate(self.ids)}
        self.columns = Columns(plain.name, self.ids, plain.tokenizer.eos)

    def marked_tokens(self, ids: list[int], before: Sequence[int] = ()) -> list[int]:
        """Returns the tokens for the network's ids, with the markers that training would add."""
        places = (k - len(before) for k in self.marking.numbers([*before, *ids]))
        return [self.tokens[i] for i in _inserted(ids, dict.fromkeys(places, self.marker))]


class _Marker(int):
    """The marker's token number, which also records the context before the marker."""

    before: Context


class _Ids:
    """Maps a context's token to the network's id."""

    def __init__(
        self, pretrained: MarkedPretrained, vector_after: Callable[[Context], torch.Tensor]
    ) -> None:
        self._ids, self._network = pretrained.ids, pretrained.network
        self._vector_after = vector_after

    def __getitem__(self, token: int) -> int:
        if isinstance(token, _Marker):
            return self._network.id_of(self._vector_after(token.before))
        return self._ids[token]


class NumValueSource(DecoderSource):
    """The base class of the sources for both forms.

    No marker follows another, so sums over markers are finite. The prompt is not scored, so its
    markers always have their numbers' values.
    """

    def __init__(self, pretrained: MarkedPretrained, prompt: Prompt) -> None:
        self.pretrained, self._marker = pretrained, pretrained.tokens[pretrained.marker]
        network, plain = pretrained.network, pretrained.plain
        opening = read_prompt(prompt, plain.tokenizer, None)
        self._plain_opening, opening = opening.ids, self._with_values(opening)
        positions, taken = pretrained.positions, len(opening.ids)
        if taken >= positions:
            raise Error(
                f"with its markers the prompt takes {taken:,} tokens, and {plain.name!r} has room "
                f"for {positions - 1:,}; shorten it"
            )
        self._vectors: WeakKeyDictionary[Context, torch.Tensor] = WeakKeyDictionary()
        super().__init__(
            network,
            plain.abilities,
            pretrained.vocabulary,
            pretrained.columns,
            cast(Sequence[int], _Ids(pretrained, self._vector_after)),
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
        return type(self)(self.pretrained, prompt)

    def forget(self) -> None:
        super().forget()
        self._vectors.clear()

    def _from_tokenizer(self, tokens: list[int]) -> list[int]:
        return self.pretrained.marked_tokens([self.tokenizer.ids[token] for token in tokens])

    def extend(self, context: Context, token: int) -> Context:
        if token == context.token == self._marker:
            return context  # it is impossible, and a look-ahead would otherwise never end
        return super().extend(context, token)

    def _child(self, parent: Context, token: int) -> Context:
        if token == self._marker:
            token = _Marker(token)
            token.before = parent
        return super()._child(parent, token)

    @abstractmethod
    def _vector_after(self, context: Context) -> torch.Tensor:
        """Returns the embedding of a marker after the context. `_vectors` must keep it."""


def _inserted(ids: list[int], markers: dict[int, int]) -> list[int]:
    """Inserts each marker before the id at its index."""
    return [j for k, i in enumerate(ids) for j in ((markers[k], i) if k in markers else (i,))]
