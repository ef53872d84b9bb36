"""Trainable models, probes, and the loop that trains the models. Importing this loads torch."""

from fstlm.neural.data import Corpus
from fstlm.neural.tokenizers import learn_tokenizer
from fstlm.neural.training import Schedule, train

__all__ = ["Corpus", "Schedule", "learn_tokenizer", "train"]
