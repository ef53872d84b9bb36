"""MultiHashFormer: a language model that reads and writes each token as a few hash ids."""

from fstlm.neural.multihash.expansion import extend_tokenizer
from fstlm.neural.multihash.model import MultiHashFormer
from fstlm.neural.multihash.shape import Shape
from fstlm.neural.multihash.transducers import UNASSIGNED

__all__ = ["UNASSIGNED", "MultiHashFormer", "Shape", "extend_tokenizer"]
