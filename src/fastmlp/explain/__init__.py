"""Inspection of a model: traces, gradient checks, summaries, plots and the HTML report."""
