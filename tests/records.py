"""Result files with chosen metrics, for testing what reads them."""

import json
from pathlib import Path

from fbpbench.results.result import Result
from fbpbench.results.statistics.means import summarise, summarise_validation
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.stamp import NUMERICS

FINGERPRINT = "0123456789abcdef"
SPELLINGS = {"vit": "ViT", "dit": "DiT", "clip": "CLIP", "resnext": "ResNeXt", "gan": "GAN"}


def result(name, values, *, folds=True, augmenter="none", fingerprint=FINGERPRINT, label=None):
    """A regression run whose PCC takes these values, over five folds or over seeds."""
    splits = []
    for number, value in enumerate(values):
        metrics = {"pcc": value, "srcc": value, "mae": 1 - (value or 0), "rmse": 0.5}
        groups = {
            "female": {"n": 60, "bias": 0.0, **metrics, "mae": 0.2},
            "male": {"n": 40, "bias": 0.1, **metrics, "mae": 0.3},
        }
        splits.append(
            {"seed": 0 if folds else number, "fold": number + 1 if folds else 1}
            | {"n_train": 400, "n_test": 100, "n_synthetic": 0 if augmenter == "none" else 72}
            | {"metrics": metrics, "validation": metrics, "subgroups": {"gender": groups}}
            | {"augmenter": {"training": None} | ({} if augmenter == "none" else {"er": 0.1})}
        )
    plugins = {"dataset": "scut-fbp5500", "backbone": name, "augmenter": augmenter, "head": "ridge"}
    record = {
        "schema": 1,
        "id": f"{name}_{augmenter}_{fingerprint[:4]}",
        "name": label,
        "config": {kind: {"name": plugin} for kind, plugin in plugins.items()}
        | {"train": {}, "task": "regression", "tune": "frozen", "preset": "small"}
        | {"protocol": "5fold" if folds else "8:2", "seeds": 1 if folds else len(values)},
        "departures": [],
        "fingerprint": fingerprint,
        "metrics": summarise(splits),
        "validation": summarise_validation(splits),
        "data": {"n_samples": 500, "images": "0", "split_source": "official", "labels_read": []}
        | {"class_names": [], "score_range": [1, 5], "credit": "", "synthetic": False}
        | {"near_identical_pairs_across_splits": 0},
        "backbone": {"trained_on": "ImageNet-1k", "parameters": 11_200_000},
        "display_names": {
            "backbone": [SPELLINGS.get(name, "")],
            "augmenter": [SPELLINGS.get(augmenter, "")],
        },
        "stamp": {},
        "numerics": NUMERICS,
        "splits": splits,
    }
    return Result(Path("results", record["id"]), record)


def written(*arguments, set=None, **options):
    """`set` has options that depart from the preset, such as `{"backbone.size": 64}`."""
    made = result(*arguments, **options)
    for key, value in (set or {}).items():
        kind, option = key.split(".", 1)
        made.config[kind][option] = value
        made.record["departures"].append(key)
    if set:
        made.record["id"] += f"_{digest(set)[:8]}"
        made = Result(Path("results", made.id), made.record)
    made.folder.mkdir(parents=True)
    (made.folder / "result.json").write_text(json.dumps(made.record))
    return made


def edited(result, change):
    """Calls `change` on the record of a written result, and writes it again."""
    change(result.record)
    (result.folder / "result.json").write_text(json.dumps(result.record))
    return result
