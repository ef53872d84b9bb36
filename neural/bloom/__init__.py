"""Probes for attention heads that test whether a token has come before, as a Bloom filter does."""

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
