# Only the history in the run's folder.
