"""Showing what happens: callbacks, loggers, figures and the HTML report."""
