"""From class names to a table of vectors, for DAP."""
