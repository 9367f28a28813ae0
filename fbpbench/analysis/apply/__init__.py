"""Applies a finished run's models to other images."""
