"""Short names that tell a table's rows apart, from the result files alone."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fbpbench.joins import joined_names
from fbpbench.results.result import Result
from fbpbench.results.wording import manner, marks, option_text, preset, with_origin

PLUGINS = ("backbone", "augmenter", "head")
_OF_THE_SPLIT = ("task", "protocol", "split_file", "made_from", "correlations_only")


def short_name(result: Result) -> str:
    """The name that the user gave, or else the method as a paper would write it."""
    if name := " ".join((result.record["name"] or "").split()):
        return name + marks(result)
    others = (_called(result, kind) for kind in PLUGINS[1:])
    text = " + ".join([networks(result), *(name for name in others if name != "none")])
    if method := result.config.get("method"):
        text = f"{method}: {text}"
    return with_origin(text + manner(result), result) + marks(result)


def networks(result: Result) -> str:
    """The run's backbones, as a paper would write them."""
    return _called(result, "backbone", " and ")


def _called(result: Result, kind: str, between: str = "+") -> str:
    """What the plugins of a kind call themselves, or else their names."""
    names = [name for _, name in joined_names(result.options(kind)["name"])]
    shown = result.display_names.get(kind, [])
    if len(shown) == len(names):
        names = [own or name for own, name in zip(shown, names, strict=True)]
    return between.join(names)


def distinct_names(results: Sequence[Result], names: Sequence[str]) -> list[str]:
    """Rows that share a name get the few settings that separate them, or failing that their ids."""
    namesakes, found = defaultdict(list), list(names)
    for index, name in enumerate(names):
        namesakes[name].append(index)
    for name, rows in namesakes.items():
        if len(rows) > 1:
            for index, words in zip(rows, _separating([results[n] for n in rows]), strict=True):
                found[index] = f"{name} ({words})" if words else name
    ends = [result.id[-8:] for result in results]  # a run shares this with its own reference
    uses = Counter(name for name, _ in set(zip(found, ends, strict=True)))
    return [
        f"{name} (run {end})" if uses[name] > 1 else name
        for name, end in zip(found, ends, strict=True)
    ]


def settings(result: Result) -> dict[str, str]:
    """Everything that was chosen for a run, such as `head`, `head.penalty` and `seeds`."""
    found: dict[str, str] = {}
    for key, value in result.config.items():
        if key in (*PLUGINS, "dataset", "train"):
            options = result.options(key).items()
            found |= {key if n == "name" else f"{key}.{n}": option_text(v) for n, v in options}
        elif key not in _OF_THE_SPLIT:
            found[key] = option_text(value)
    fraction = f"{result.train_fraction:g}"
    return found | {"preset": preset(result), "faces": result.faces, "train_fraction": fraction}


def differing(results: Sequence[Result]) -> dict[str, list[str]]:
    """Each setting in which some runs differ, with its value in each; "" where it does not apply.

    The plugins come first, then the options that the user set, then those that follow from these.
    """
    chosen = [settings(result) for result in results]
    departures = {key for result in results for key in result.departures}
    found = {}
    for key in dict.fromkeys(key for own in chosen for key in own):
        values = [own.get(key, "") for own in chosen]
        was_chosen = key in departures or "." not in key
        if len(set(values) if was_chosen else set(values) - {""}) > 1:
            found[key] = values
    return dict(sorted(found.items(), key=lambda item: ("." in item[0], item[0] not in departures)))


def short_keys(keys: Sequence[str]) -> list[str]:
    """`blocks` for `backbone.blocks`, unless another of the keys ends in the same word."""
    ends = [key.rpartition(".")[2] for key in keys]
    return [end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)]


def _separating(results: Sequence[Result]) -> list[str]:
    needed: dict[str, list[str]] = {}
    groups = 1
    for key, values in differing(results).items():
        if (more := len(set(zip(*needed.values(), values, strict=True)))) > groups:
            needed[key], groups = values, more
    named = list(zip(short_keys(list(needed)), needed.values(), strict=True))
    return [
        ", ".join(f"{key} {values[row]}" for key, values in named if values[row])
        for row in range(len(results))
    ]
