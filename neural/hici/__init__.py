"""HiCI: attention within segments, and over summaries of the segments before them."""

from fstlm.neural.hici.model import HiCI

__all__ = ["HiCI"]
