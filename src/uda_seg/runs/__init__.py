"""From Hydra configs to runs, sweeps and pipelines."""
