"""Looking into data and models."""
