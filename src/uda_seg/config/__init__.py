"""The typed schema, composing it with Hydra, and the shell's overrides."""
