"""Each fast path beside the authors' way. Run `python -m benchmarks --help`."""
