"""Probes for attention heads that test whether a token has come before, as a Bloom filter does.

The experiments follow "The Anxiety of Influence" (`pbalogh/anxiety-of-influence`, commit 0fbdc3c).
Each takes a model from `fstlm.load` and returns a pandas table. These rules hold for all of them:

- `L0H5` is head 5 of layer 0, both counted from 0. `heads` is a string such as `"L0H1,L0H5"`, or a
  list of names or of `(layer, head)`. Where it is optional, the default is all heads. Under
  grouped-query attention the heads are those of the queries. A forward pass stops after the last
  layer that is named.
- Every text starts with BOS, and attention to BOS counts in no measure.
- The model needs causal softmax attention whose weights transformers returns. A hybrid model shows
  its attention layers, and a MultiHashFormer works too. Recurrent, encoder-decoder, n-gram, HiCI
  and NumValue models raise `Error`, except in `mark_by_filter`.
- Probes ignore a model's grammars. All but `mark_by_filter` and `ablate` refuse a model with a
  prompt.
- Probes work on a copy that shares the model's tensors, so a model in memory is never changed.
- None of them has been run on a GPU.
"""

from fstlm.neural.bloom.ablation import ablate, ablation_effects
from fstlm.neural.bloom.filters import bloom_filter, mark_by_filter
from fstlm.neural.bloom.memories import head_filter, mark_by_head
from fstlm.neural.bloom.natural import natural_text
from fstlm.neural.bloom.plots import plot
from fstlm.neural.bloom.random_tokens import capacity_curve, head_types
from fstlm.neural.bloom.signature import find_heads
from fstlm.neural.bloom.similarity import similarity_curve
from fstlm.neural.bloom.stimuli import TRIPLETS, Triplet

__all__ = [
    "TRIPLETS",
    "Triplet",
    "ablate",
    "ablation_effects",
    "bloom_filter",
    "capacity_curve",
    "find_heads",
    "head_filter",
    "head_types",
    "mark_by_filter",
    "mark_by_head",
    "natural_text",
    "plot",
    "similarity_curve",
]
