"""A benchmark suite for facial beauty prediction research."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fbpbench.runner.execute import run

__all__ = ["run"]


def __getattr__(name: str) -> object:
    # The runner imports torch, which listing plugins and printing help must not pay for.
    if name == "run":
        from fbpbench.runner.execute import run

        return run
    raise AttributeError(f"module 'fbpbench' has no attribute {name!r}")
