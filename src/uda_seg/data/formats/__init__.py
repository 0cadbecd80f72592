"""Reading files: images, video, masks and annotations. Nothing here knows of domains."""
