"""The formats of checkpoints and run folders."""
