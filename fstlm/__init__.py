"""Transduced language models: any language model, composed with a finite-state transducer."""

from fstlm.automata.precover import Precover
from fstlm.automata.transducer import Transducer
from fstlm.combining import mixture, product
from fstlm.errors import Error, LimitError
from fstlm.generation.state import State
from fstlm.loading import fit_ngram, from_arpa, from_function, from_logprobs, load
from fstlm.model import LanguageModel, number_logprob, transduce
from fstlm.queries.entropy import Entropy
from fstlm.queries.json_schema import json_pattern
from fstlm.results import Estimate, NextLogprobs
from fstlm.storage import RELEASE
from fstlm.strings import EOS

__version__ = RELEASE

__all__ = [
    "EOS",
    "Entropy",
    "Error",
    "Estimate",
    "LanguageModel",
    "LimitError",
    "NextLogprobs",
    "Precover",
    "State",
    "Transducer",
    "fit_ngram",
    "from_arpa",
    "from_function",
    "from_logprobs",
    "json_pattern",
    "load",
    "mixture",
    "number_logprob",
    "product",
    "transduce",
]
