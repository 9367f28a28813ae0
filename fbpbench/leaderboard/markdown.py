"""The two functions that `analysis.subgroups` imports from here."""

from fbpbench.leaderboard.formats.markdown import escaped, grid

__all__ = ["escaped", "grid"]
