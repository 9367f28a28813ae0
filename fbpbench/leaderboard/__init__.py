"""Leaderboards: a pure function of result files, with no dataset and no torch."""
