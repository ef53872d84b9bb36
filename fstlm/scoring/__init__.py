"""Texts and tables in, and tables and plots of their scores out."""
