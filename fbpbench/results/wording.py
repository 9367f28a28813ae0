"""Words and figures for one run, shared by the terminal and the leaderboards."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from fbpbench.results.schema import DISTRIBUTION_METRICS, ConfigRecord
from fbpbench.results.statistics.means import unit
from fbpbench.results.statistics.significance import interval_over_images

if TYPE_CHECKING:
    from fbpbench.results.result import Result

_LABEL_COLUMNS = ("score_column", "rating_columns", "class_column")


def dataset_name(config: ConfigRecord) -> str:
    """With the trait, if options chose the labels among several: `folder (trustworthy)`."""
    options, traits = config["dataset"], []
    for condition in options.get("where") or ():
        value = condition.partition("=")[2]
        traits.append(value if any(map(str.isalpha, value)) else condition)
    traits += [option_text(options[key]) for key in _LABEL_COLUMNS if options.get(key)]
    return f"{options['name']} ({', '.join(traits)})" if traits else str(options["name"])


def method(result: Result) -> str:
    names = [result.options(kind)["name"] for kind in ("backbone", "augmenter", "head")]
    plugins = " + ".join(name for name in names if name != "none")
    return with_origin(plugins + manner(result), result)


def manner(result: Result) -> str:
    """What follows the plugins' names: the framing, and whether the backbone was trained."""
    faces = {"whole": "", "aligned": ", aligned", "both": ", both views"}[result.faces]
    if result.config["tune"] != "full":
        return faces
    return f"{faces}, {_tuned_part(result.config['train'])}"


def _tuned_part(train: Mapping[str, Any]) -> str:
    blocks = train.get("unfreeze")
    if blocks == 0 or (train.get("backbone_lr") == 0 and not train.get("rates")):
        return "only the head tuned"
    last = "last block" if blocks == 1 else f"last {blocks} blocks"
    if train.get("lora"):
        return f"LoRA in the {last}" if blocks else "tuned by LoRA"
    return f"{last} tuned" if blocks else "tuned whole"


def with_origin(plugins: str, result: Result) -> str:
    """The words for a result's plugins, with how it was made if that was not by `run`."""
    count = len(result.config.get("made_from", ()))
    if result.origin == "ensemble":
        return f"{plugins} of {count}"
    if result.origin == "tuned":
        return f"{plugins}, best of {count} by validation"
    return plugins


def marks(result: Result) -> str:
    """What must be said wherever the result is named."""
    found = ["imported"] if result.imported else []
    if inputs := result.record["backbone"].get("inputs"):
        found.append(f"given {' and '.join(inputs)}")
    if result.origin == "cross-dataset" and result.sources:
        found.append(f"trained on {result.sources[0]['config']['dataset']['name']}")
    if result.changed_sources:
        found.append("made from a run that has since changed")
    return "".join(f" ({mark})" for mark in found)


def preset(result: Result) -> str:
    """No preset shaped imported predictions, and an ensemble's runs each have their own."""
    return "none" if result.origin in ("imported", "ensemble") else result.config["preset"]


def label(result: Result) -> str:
    name = result.record["name"] or result.config.get("method")
    text = f"{name}: {method(result)}" if name else method(result)
    if result.origin == "imported":
        text = name or "predictions"
    return text + marks(result)


def departures(result: Result) -> list[str]:
    """Each option that differs from the preset, as it would be given to --set."""
    found = []
    for key in result.record["departures"]:
        kind, _, name = key.partition(".")
        if not name:
            found.append(f"{key}={result.faces if key == 'faces' else result.config['tune']}")
            continue
        typed = kind if name == "name" else name if "." in name else key
        found.append(f"{typed}={option_text(result.options(kind)[name])}")
    if result.train_fraction < 1:
        found.append(f"train_fraction={result.train_fraction:g}")
    return found


def setting(result: Result) -> str:
    return ", ".join([preset(result), *departures(result)])


def option_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{value.get('file', value.get('object'))} ({str(value.get('sha256'))[:8]})"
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


def run_text(result: Result) -> str:
    """The result as `fbpbench run` prints it."""
    table = tabulate(*_run_table(result), disable_numparse=True)
    tests = (comparison.conclusion for comparison in result.comparisons)
    return "\n\n".join(filter(None, [_run_title(result), table, "\n".join(notes(result)), *tests]))


def run_html(result: Result) -> str:
    table = tabulate(*_run_table(result), "html", disable_numparse=True)
    title, below = escape(_run_title(result)), escape(" ".join(notes(result)))
    tests = (f"\n<p>{escape(comparison.conclusion)}</p>" for comparison in result.comparisons)
    return f"<p><b>{title}</b></p>\n{table}\n<p>{below}</p>{''.join(tests)}"


def notes(result: Result) -> list[str]:
    """What a reader must know to read the run's scores."""
    found = _origin_notes(result)
    if result.record.get("pooled"):
        found.append(
            "A test part has fewer than 10 images, and its own scores could reveal their labels. "
            "Only the scores of all the test images together are kept, if there are 10 or more."
        )
    if ends := interval_over_images(result, result.primary):
        low, high = map(figure, ends)
        overlap = ", allowing for the folds' shared training images" if result.n_folds > 1 else ""
        heading = result.headings[result.primary]
        found.append(f"The 95% interval of {heading} is {low} to {high}{overlap}.")
    if result.validation and result.validation[result.primary]["mean"] is None:
        found.append("A correlation is undefined on under 10 images, or if all predictions agree.")
    if len(result.splits) > 1:
        found.append(f"± is the standard deviation over {unit(result.splits)}s.")
    if recalls := result.recalls:
        each = ", ".join(f"{name}: {figure(share)}" for name, share in recalls.items())
        found.append(f"Recall, by class: {each}.")
    if result.ceiling is not None:
        found.append(f"Rater noise caps PCC at about {result.ceiling:.3f}.")
    if clean := result.record.get("without_copies"):
        means = (f"{word} {figure(clean['metrics'].get(m))}" for m, word in result.headings.items())
        found.append(
            f"Without the {clean['n_left_out']:,} test images that have a copy in training: "
            f"{', '.join(means)}."
        )
    if faces := result.record["data"].get("faces"):
        found.append(
            f"Images with no face, used whole: {len(faces['none']):,}. "
            f"With several, of which the largest is used: {len(faces['several']):,}."
        )
    if scores := result.distribution:
        named = (f"{word} {plus_minus(**scores[m])}" for m, word in DISTRIBUTION_METRICS.items())
        found.append(f"Predicted distributions of ratings: {', '.join(named)}.")
    if named_method := result.record.get("method"):
        found.append(
            " ".join(
                [f"The method's source: {named_method['citation']}.", *named_method["departures"]]
            )
        )
    if held_out := result.splits[0].get("n_held_out"):
        found.append(
            f"Validation images ({held_out:,} in the first split) chose the epoch, and are not "
            "counted as trained on."
        )
    if caveats := result.validation_caveats:
        found.append(f"The validation score may be too high, because {' and '.join(caveats)}.")
    return found


def split_words(source: str) -> str:
    """Where a split came from, as a phrase."""
    known = {
        "official": "the official split",
        "generated": "a generated split",
        "whole": "every image that the run had not trained on",
        "listed": "a split that came with this copy of the data",
    }
    return known.get(source, "a split from a file")


def _origin_notes(result: Result) -> list[str]:
    def described(run: Result) -> str:
        return f"{label(run)}; {setting(run)}"

    found, sources = [], [result.described_as(source) for source in result.sources]
    if result.imported:
        found.append(
            "These scores rest on imported predictions. fbpbench did not guard their training, so "
            "it cannot say that the test images were kept out of it."
        )
    if changed := result.changed_sources:
        found.append(f"Since this was made, {' and '.join(changed)} changed. Make it again.")
    if result.origin == "ensemble":
        found += [f"Run {n} is {described(run)}." for n, run in enumerate(sources, 1)]
    if result.origin == "tuned":
        folds: dict[str, list[str]] = {}
        for split in (split for split in result.splits if split["seed"] == 0):
            folds.setdefault(described(result.maker_of(split)), []).append(str(split["fold"]))
        found += [f"Chosen for fold {', '.join(its)}: {cell}." for cell, its in folds.items()]
    if result.origin == "cross-dataset":
        found.append(f"The predictions are the mean of the models of {result.sources[0]['id']}.")
    if result.config.get("correlations_only"):
        found.append("The two scales differ or are not declared, so only correlations apply.")
    return found


def _run_title(result: Result) -> str:
    config = result.config
    return (
        f"{label(result)} on {dataset_name(config)}: {config['task']}, {config['protocol']} "
        f"({split_words(result.split_source)}), preset {setting(result)}"
    )


def _run_table(result: Result) -> tuple[list[list[object]], list[str]]:
    """Rows and headers."""
    metrics, pooled = result.headings, result.record.get("pooled")
    rows: list[list[object]] = [
        [s["seed"], s["fold"], s["n_train"], s["n_synthetic"], s["n_test"]]
        + ["" if pooled else figure(s["metrics"][name]) for name in metrics]
        for s in result.splits
    ]
    totals = {"together" if pooled else "mean": result.metrics, "validation": result.validation}
    for title, scores in totals.items():
        if scores:
            rows.append([title, "", "", "", "", *(plus_minus(**scores[name]) for name in metrics)])
    return rows, ["seed", "fold", "train", "synthetic", "test", *metrics.values()]
