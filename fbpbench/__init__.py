"""A benchmark suite for facial beauty prediction research.

>>> result = fbpbench.run(backbone="pixels", head="ridge")
>>> fbpbench.table([result])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fbpbench.imports import importing

if TYPE_CHECKING:
    from fbpbench.analysis.compare import compare
    from fbpbench.analysis.cross_dataset import evaluate
    from fbpbench.analysis.ensemble import ensemble
    from fbpbench.analysis.outside import import_predictions, splits
    from fbpbench.analysis.predict import predict
    from fbpbench.analysis.report import report
    from fbpbench.analysis.subgroups import subgroups
    from fbpbench.analysis.upgrade import upgrade
    from fbpbench.analysis.verify import verify
    from fbpbench.leaderboard.frame import table
    from fbpbench.leaderboard.write import write_leaderboards
    from fbpbench.results.read import load
    from fbpbench.results.result import Result
    from fbpbench.runner.execute import run
    from fbpbench.sweep.tuning import tune

__all__ = [
    "Result",
    "compare",
    "ensemble",
    "evaluate",
    "import_predictions",
    "load",
    "predict",
    "report",
    "run",
    "splits",
    "subgroups",
    "table",
    "tune",
    "upgrade",
    "verify",
    "write_leaderboards",
]

# Most of these import torch, which listing plugins and printing help must not pay for.
_HOMES = {
    "Result": "results.result",
    "compare": "analysis.compare",
    "ensemble": "analysis.ensemble",
    "evaluate": "analysis.cross_dataset",
    "import_predictions": "analysis.outside",
    "load": "results.read",
    "predict": "analysis.predict",
    "report": "analysis.report",
    "run": "runner.execute",
    "splits": "analysis.outside",
    "subgroups": "analysis.subgroups",
    "table": "leaderboard.frame",
    "tune": "sweep.tuning",
    "upgrade": "analysis.upgrade",
    "verify": "analysis.verify",
    "write_leaderboards": "leaderboard.write",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fbpbench' has no attribute {name!r}")
    with importing():
        return getattr(import_module(f"fbpbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
