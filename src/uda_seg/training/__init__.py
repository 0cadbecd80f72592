"""One run: building it, launching its ranks, and saving in time."""
