"""From files to uint8 batches."""
