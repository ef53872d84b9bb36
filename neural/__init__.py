"""Neural models and probes, a package each, and the loop that trains them. This loads torch."""

from fstlm.neural.data import Corpus
from fstlm.neural.tokenizers import learn_tokenizer
from fstlm.neural.training import Schedule, train

__all__ = ["Corpus", "Schedule", "learn_tokenizer", "train"]
