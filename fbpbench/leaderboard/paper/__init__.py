"""One table for a paper."""
