"""From samples to a fitted model."""
