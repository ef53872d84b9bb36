"""Transducers: Pynini in, lazy determinization, functionality and universality."""
