# No prior loss.
