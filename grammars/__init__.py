"""Built-in grammars. Each function returns a `Transducer`, and needs no Pynini.

Each is a total function on bytes, so it can follow any model of bytes. All but `lexicon` and
`translate` copy NUL and invalid UTF-8.

Characters are those of Unicode 14.0.0, whatever Python's own version. Later ones are copied, and
`replace` and `lexicon` do not count them as letters.
"""

from fstlm.grammars._lexicon import lexicon
from fstlm.grammars._lowercase import lowercase
from fstlm.grammars._mask_digits import mask_digits
from fstlm.grammars._normalize_numbers import normalize_numbers
from fstlm.grammars._replace import replace
from fstlm.grammars._strip_accents import strip_accents
from fstlm.grammars._strip_punctuation import strip_punctuation
from fstlm.grammars._translate import translate
from fstlm.grammars._treebank import treebank
from fstlm.grammars._words import words

__all__ = [
    "lexicon",
    "lowercase",
    "mask_digits",
    "normalize_numbers",
    "replace",
    "strip_accents",
    "strip_punctuation",
    "translate",
    "treebank",
    "words",
]
