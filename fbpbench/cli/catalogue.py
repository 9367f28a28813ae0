"""Describes the installed plugins. Listing them imports none."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from tabulate import tabulate

from fbpbench.api import API_VERSION, Method, Preset, Presets
from fbpbench.config.registry import KINDS, Registry


def listing(registry: Registry) -> dict[str, Any]:
    offers = sorted(registry.offers, key=lambda offer: (KINDS.index(offer.kind), offer.entry.name))
    plugins = [
        {"kind": o.kind, "name": o.entry.name, "summary": o.entry.summary}
        | {"package": o.package, "version": o.version}
        for o in offers
    ]
    uses = Counter((offer.kind, offer.entry.name) for offer in offers)
    failures = [asdict(failure) for failure in registry.failures]
    failures += [
        {"package": offer.package, "cause": registry.clash(offer.kind, offer.entry.name)}
        for offer in offers
        if uses[offer.kind, offer.entry.name] > 1
    ]
    return {
        "api": API_VERSION,
        "plugins": plugins,
        "failures": failures,
        "disabled": registry.disabled,
    }


def listing_text(record: Mapping[str, Any]) -> str:
    lines = [tabulate(record["plugins"], "keys", disable_numparse=True)]
    lines += [
        f"\nFailed: {failure['package']}: {failure['cause']}" for failure in record["failures"]
    ]
    lines += [f"\nSwitched off by FBPBENCH_DISABLE: {name}" for name in record["disabled"]]
    return "\n".join(lines)


def show(registry: Registry, name: str) -> str:
    from fbpbench.config.methods import find_method
    from fbpbench.config.plugins import find_plugin
    from fbpbench.config.train_options import FinetuneOptions, train_defaults

    if name == "train":
        presets = {preset: train_defaults(preset, "full") for preset in get_args(Preset)}
        lead = (
            "How the harness trains. The presets apply under --tune full; a head may change them."
        )
        return f"{lead}\n\n{_options('train', FinetuneOptions, presets)}"
    blocks = []
    for offer in registry.named(name):
        blocks.append(
            f"{offer.kind} {name}, from {offer.package} {offer.version}\n{offer.entry.summary}"
        )
        if offer.kind == "method":
            blocks += _method(find_method(name, registry))
            continue
        cls = find_plugin(offer.kind, name, registry).cls
        blocks += [_options(offer.kind, cls, cls.presets), getattr(cls, "instructions", "")]
    return "\n\n".join(filter(None, blocks))


def _method(method: Method) -> list[str]:
    from fbpbench.results.wording import option_text

    blocks = [f"After {method.citation}."]
    for found in method.published:
        figures = ", ".join(f"{name} {value:.4f}" for name, value in found.metrics.items())
        blocks.append(f"Published on {found.dataset}, for {found.setting}: {figures}.")
    for preset, recipe in method.recipes.items():
        own = {k: v for k, v in vars(recipe).items() if isinstance(v, str)}
        flags = [f"--{name} {value}" for name, value in own.items()]
        flags += [f"--set {key}={option_text(value)}" for key, value in recipe.set.items()]
        notes = (f"  - {text}" for text in recipe.departures)
        blocks.append("\n".join([f"Under --preset {preset}:", f"  {' '.join(flags)}", *notes]))
    return blocks


def _options(kind: str, cls: Any, presets: Presets) -> str:
    from fbpbench.results.wording import option_text

    hints, rows = get_type_hints(cls), []
    changing = [preset for preset in get_args(Preset) if presets.get(preset)]
    for field in fields(cls):
        meaning = field.metadata.get("help", "")
        if get_origin(hints[field.name]) is Literal:
            meaning += f" One of: {', '.join(map(str, get_args(hints[field.name])))}."
        values = [
            option_text(presets[p][field.name]) if field.name in presets[p] else ""
            for p in changing
        ]
        rows.append([f"{kind}.{field.name}", option_text(field.default), *values, meaning])
    if not rows:
        return "It has no options."
    return tabulate(rows, ["option", "default", *changing, "meaning"], disable_numparse=True)
