"""Pseudo-labelling as a chain: the EMA teacher, refiners, and a confidence rule."""
