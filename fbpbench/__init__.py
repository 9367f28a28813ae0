"""A benchmark suite for facial beauty prediction research.

>>> result = fbpbench.run(backbone="pixels", head="ridge")
>>> fbpbench.table([result])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fbpbench.imports import importing

if TYPE_CHECKING:
    from fbpbench.analysis.apply.cost import model_cost as model_cost
    from fbpbench.analysis.apply.evaluate import evaluate as evaluate
    from fbpbench.analysis.apply.explain import explain as explain
    from fbpbench.analysis.apply.export import export as export
    from fbpbench.analysis.apply.module import model as model
    from fbpbench.analysis.apply.predict import predict as predict
    from fbpbench.analysis.compare import compare as compare
    from fbpbench.analysis.derive.ensemble import ensemble as ensemble
    from fbpbench.analysis.derive.outside import import_predictions as import_predictions
    from fbpbench.analysis.derive.outside import splits as splits
    from fbpbench.analysis.report import report as report
    from fbpbench.analysis.subgroups import subgroups as subgroups
    from fbpbench.analysis.verify import upgrade as upgrade
    from fbpbench.analysis.verify import verify as verify
    from fbpbench.leaderboard.frame import table as table
    from fbpbench.leaderboard.write import write_leaderboards as write_leaderboards
    from fbpbench.reproduce import rerun as rerun
    from fbpbench.results.read import load as load
    from fbpbench.results.result import Result as Result
    from fbpbench.runner.execute import run as run
    from fbpbench.sweep.tuning import tune as tune

# Most of these import torch, which listing plugins and printing help must not pay for.
_HOMES = {
    "Result": "results.result",
    "compare": "analysis.compare",
    "ensemble": "analysis.derive.ensemble",
    "evaluate": "analysis.apply.evaluate",
    "explain": "analysis.apply.explain",
    "export": "analysis.apply.export",
    "import_predictions": "analysis.derive.outside",
    "load": "results.read",
    "model": "analysis.apply.module",
    "model_cost": "analysis.apply.cost",
    "predict": "analysis.apply.predict",
    "report": "analysis.report",
    "rerun": "reproduce",
    "run": "runner.execute",
    "splits": "analysis.derive.outside",
    "subgroups": "analysis.subgroups",
    "table": "leaderboard.frame",
    "tune": "sweep.tuning",
    "upgrade": "analysis.verify",
    "verify": "analysis.verify",
    "write_leaderboards": "leaderboard.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fbpbench' has no attribute {name!r}")
    with importing():
        return getattr(import_module(f"fbpbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
