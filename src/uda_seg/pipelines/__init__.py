"""Many runs: the stages of a pipeline, and sweeps."""
