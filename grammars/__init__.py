"""Ready transducers, built in Pynini."""

from fstlm.grammars._lowercase import lowercase
from fstlm.grammars._words import words

__all__ = ["lowercase", "words"]
