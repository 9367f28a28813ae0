"""The options and the command that make a result again, from its record alone."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from fbpbench.results.schema import ConfigRecord, Record, Source
from fbpbench.results.wording import option_text

_PLUGINS = ("backbone", "augmenter", "head")


def command(record: Record) -> str | None:
    """None where no command can, as for imported predictions or a run on Python objects.

    An ensemble's and an evaluation's commands begin with those of the runs that they need.
    """
    config, name, sources = record["config"], record["name"], record.get("sources", [])
    origin, named = config.get("origin"), {"name": name} if name else {}
    options = run_options(config, record["departures"], name, record["data"].get("folder"))
    if origin == "imported" or record.get("from_objects"):
        return None
    if origin is None:
        return typed("run", **options)
    if origin == "tuned":
        return typed("tune", record["grid"], **named) if "grid" in record else None
    if any("origin" in source["config"] or source.get("from_objects") for source in sources):
        return None
    runs = [f"results/{source['id']}" for source in sources]
    data = {key: options[key] for key in ("data_dir", "split_file") if key in options}
    if origin == "ensemble":
        last = typed("ensemble", *runs, **data, **named)
    else:
        own = {key: value for key, value in options["set"].items() if key.startswith("dataset.")}
        last = typed("evaluate", *runs, dataset=options["dataset"], **data, set=own)
    return " && ".join([*(typed("run", **source_options(source)) for source in sources), last])


def twin_command(record: Record) -> str:
    """The command of the same run without its augmenter."""
    if record.get("from_objects"):
        return 'make the same call with augmenter="none".'
    kept = [key for key in record["departures"] if not key.startswith("augmenter.")]
    twin: ConfigRecord = {**record["config"], "augmenter": {"name": "none"}}
    return typed(
        "run", **run_options(twin, [*kept, "augmenter.name"], None, record["data"].get("folder"))
    )


def source_options(source: Source) -> dict[str, Any]:
    return run_options(source["config"], source["departures"], source["name"], source.get("folder"))


def run_options(
    config: ConfigRecord, departures: Sequence[str], name: str | None, folder: str | None
) -> dict[str, Any]:
    """The arguments of `fbpbench.run`, less those that it would choose by itself. A file is given
    by its name, which is looked for in the current folder and under FBPBENCH_DATA."""
    recorded: Mapping[str, Any] = config
    dataset, method, protocol = config["dataset"]["name"], config.get("method"), config["protocol"]
    options: dict[str, Any] = {"dataset": dataset}
    if folder:
        options["data_dir"] = folder
    chosen = {kind: recorded[kind]["name"] for kind in _PLUGINS}
    chosen |= {"tune": config["tune"], "faces": config.get("faces", "whole")}
    usual: dict[str, Any] = {"preset": "demo" if dataset == "demo" else "small"}
    if method:
        options["method"] = method
        chosen = {k: v for k, v in chosen.items() if {k, f"{k}.name"}.intersection(departures)}
    else:
        usual |= {"augmenter": "none", "tune": "frozen", "task": "regression", "protocol": "5fold"}
    usual |= {"seeds": {"5fold": 1, "8:2": 5, "official": 5}.get(protocol), "train_fraction": 1}
    chosen |= {key: recorded.get(key) for key in ("task", "split_file", "preset", "seeds")}
    chosen |= {"protocol": protocol, "train_fraction": config.get("train_fraction"), "name": name}
    usual["protocol"] = protocol if "split_file" in config else usual.get("protocol")
    options |= {key: value for key, value in chosen.items() if value and value != usual.get(key)}
    options["set"] = {}
    for kind, _, option in (key.partition(".") for key in departures):
        if option not in ("", "name"):
            value = recorded[kind][option]
            key = option if "." in option else f"{kind}.{option}"
            options["set"][key] = value.get("file") if isinstance(value, Mapping) else value
    return options


def typed(verb: str, *arguments: str, **options: Any) -> str:
    words = ["fbpbench", verb, *arguments]
    for key, value in options.items():
        texts = (
            [f"{k}={option_text(v)}" for k, v in value.items()] if key == "set" else [str(value)]
        )
        words += [word for text in texts for word in (f"--{key.replace('_', '-')}", text)]
    return shlex.join(words)
