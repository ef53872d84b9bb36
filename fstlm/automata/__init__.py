"""Transducers: Pynini in and out, lazy determinization, universality, precovers."""
