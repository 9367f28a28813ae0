"""Metrics and tests: arithmetic on predictions and scores."""
