"""Ready transducers, built in Pynini."""

from fstlm.grammars._lowercase import lowercase
from fstlm.grammars._translate import translate
from fstlm.grammars._treebank import treebank
from fstlm.grammars._words import words

__all__ = ["lowercase", "translate", "treebank", "words"]
