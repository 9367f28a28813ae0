"""Words and figures for one run, shared by the terminal and the leaderboards."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from fbpbench.results import Result, unit


def method(result: Result) -> str:
    config = result.config
    names = [config[kind]["name"] for kind in ("backbone", "augmenter", "head")]
    tuned = ", tuned whole" if config["tune"] == "full" else ""
    return " + ".join(name for name in names if name != "none") + tuned


def departures(result: Result) -> list[str]:
    """Each option that differs from the preset, as it would be given to --set."""
    keys = (key.split(".", 1) for key in result.record["departures"])
    return [f"{kind}.{name}={option_text(result.config[kind][name])}" for kind, name in keys]


def option_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{value.get('file')} ({str(value.get('sha256'))[:8]})"
    if isinstance(value, list | tuple):
        return ",".join(map(option_text, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def mean_and_sd(result: Result, metric: str) -> str:
    mean, std = result.metrics[metric]["mean"], result.metrics[metric]["std"]
    return figure(mean) + ("" if std is None else f" ± {std:.4f}")


def run_table(result: Result) -> str:
    config, metrics = result.config, result.headings
    keys = ("seed", "fold", "n_train", "n_synthetic", "n_test")
    rows = [
        [*(split[key] for key in keys), *(figure(split["metrics"][name]) for name in metrics)]
        for split in result.splits
    ]
    rows.append(["mean", "", "", "", "", *(mean_and_sd(result, name) for name in metrics)])
    headers = ["seed", "fold", "train", "synthetic", "test", *metrics.values()]
    return (
        f"{method(result)} on {config['dataset']['name']}: {config['task']}, {config['protocol']} "
        f"({result.record['data']['split_source']} split), "
        + ", ".join([f"preset {config['preset']}", *departures(result)])
        + f"\n\n{tabulate(rows, headers, disable_numparse=True)}"
        + f"\n\n± is the standard deviation over {unit(result.splits)}s." * (len(rows) > 2)
    )
