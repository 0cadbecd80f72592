"""Backbones, heads, and the Segmenter that joins them."""
