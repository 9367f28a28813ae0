"""Hashes of the code that made a stored thing, so that an edit never meets an old result."""
