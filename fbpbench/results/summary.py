"""Words and figures for one run, shared by the terminal and the leaderboards."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from fbpbench.results.read import Result, unit


def method(result: Result) -> str:
    config = result.config
    names = [config[kind]["name"] for kind in ("backbone", "augmenter", "head")]
    tuned = ", tuned whole" if config["tune"] == "full" else ""
    return " + ".join(name for name in names if name != "none") + tuned


def label(result: Result) -> str:
    name = result.record["name"]
    return f"{name}: {method(result)}" if name else method(result)


def departures(result: Result) -> list[str]:
    """Each option that differs from the preset, as it would be given to --set."""
    found = []
    for key in result.record["departures"]:
        kind, name = key.split(".", 1)
        found.append(f"{name if '.' in name else key}={option_text(result.config[kind][name])}")
    return found


def setting(result: Result) -> str:
    return ", ".join([result.config["preset"], *departures(result)])


def option_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{value.get('file')} ({str(value.get('sha256'))[:8]})"
    if isinstance(value, list | tuple):
        return ",".join(map(option_text, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def signed(value: float | None) -> str:
    return "undefined" if value is None else f"{round(value, 4) + 0.0:+.4f}"  # no -0.0000


def span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(signed, interval or ()))


def p_value(p: float | None) -> str:
    return "" if p is None else "< 0.0001" if p < 0.0001 else f"{p:.4f}"


def millions(count: int) -> str:
    return f"{count / 1e6:,.1f} M" if count >= 100_000 else f"{count:,}"


def plus_minus(mean: float | None, std: float | None) -> str:
    return figure(mean) + ("" if std is None else f" ± {std:.4f}")


def mean_and_sd(result: Result, metric: str) -> str:
    return plus_minus(**result.metrics[metric])


def headline(result: Result) -> str:
    return f"{result.headings[result.primary]} {mean_and_sd(result, result.primary)}"


def run_table(result: Result) -> str:
    config, metrics = result.config, result.headings
    keys = ("seed", "fold", "n_train", "n_synthetic", "n_test")
    rows = [
        [*(split[key] for key in keys), *(figure(split["metrics"][name]) for name in metrics)]
        for split in result.splits
    ]
    rows.append(["mean", "", "", "", "", *(mean_and_sd(result, name) for name in metrics)])
    if scores := result.record["validation"]:
        rows.append(["validation", "", "", "", "", *(plus_minus(**scores[m]) for m in metrics)])
    headers = ["seed", "fold", "train", "synthetic", "test", *metrics.values()]
    return (
        f"{method(result)} on {config['dataset']['name']}: {config['task']}, {config['protocol']} "
        f"({result.record['data']['split_source']} split), preset {setting(result)}"
        + f"\n\n{tabulate(rows, headers, disable_numparse=True)}"
        + f"\n\n± is the standard deviation over {unit(result.splits)}s." * (len(result.splits) > 1)
    )
