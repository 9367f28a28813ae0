"""A run's folder as it fills. `result.json` is written last, so only a finished run has one."""

import json
import platform
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from fbpbench import progress
from fbpbench.results.folder import finished_stamp, named, set_aside, taken
from fbpbench.results.read import (
    PREDICTION_COLUMNS,
    PREDICTIONS,
    RESULT,
    SCHEMA,
    Result,
    read_result,
    summarise,
    validation,
)
from fbpbench.runner.prepare import Experiment
from fbpbench.storage.csvtext import csv_text
from fbpbench.storage.files import write_bytes, write_json
from fbpbench.storage.stamp import Stamp, changes
from fbpbench.training import model_files
from fbpbench.training.features import Extractor

_LIBRARIES = ("fbpbench", "torch", "torchmetrics", "timm", "open-clip-torch", "numpy", "pillow")


class RunFolder:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.path = Path(experiment.config.request.out).expanduser() / experiment.id
        self._unfinished = self.path / "unfinished"
        self._stamp: Stamp = {}

    @contextmanager
    def opened(self, stamp: Stamp) -> Iterator[None]:
        """Take the folder, and set aside whatever other code or other weights made in it."""
        self._stamp = stamp
        with taken(self.path):
            found = self.stamp()
            if changed := ", ".join(changes(found, stamp)):
                if found:
                    progress.note(f"Changed since this run was made: {changed}. Running it again.")
                set_aside(self.path)
                write_json(self._unfinished / "stamp.json", self._stamp)
            yield

    def stamp(self) -> Stamp:
        """Of what the folder holds."""
        if (self.path / RESULT).exists():
            return finished_stamp(self.path) or {}
        return dict(_json(self._unfinished / "stamp.json") or {})

    def finished(self) -> Result | None:
        if not (self.path / RESULT).exists():
            return None
        return named(self.path, self.experiment.config.request.name)

    def has(self, fold: int, seed: int) -> bool:
        return _json(self._split_file(fold, seed)) is not None

    def checkpoint(self, fold: int, seed: int) -> Path:
        return self._split_file(fold, seed).with_suffix(".safetensors")

    def keep_backbone(self, extractor: Extractor) -> model_files.FrozenBackbone:
        encoder, file = extractor.encoder, None
        if not encoder.downloaded:
            file = model_files.save_backbone(
                self.path, extractor.weights, encoder.module.state_dict()
            )
        return model_files.FrozenBackbone(file, extractor.sketch)

    def keep_model(self, fold: int, seed: int, model: model_files.Model) -> None:
        model_files.save(self.path, fold, seed, model)

    def keep_split(
        self,
        record: Mapping[str, Any],
        backbone: Mapping[str, Any],
        predictions: Sequence[float | str],
    ) -> None:
        fold, seed = record["fold"], record["seed"]
        content = {"record": record, "backbone": backbone, "predictions": predictions}
        write_json(self._split_file(fold, seed), content)
        self.checkpoint(fold, seed).unlink(missing_ok=True)

    def finish(self) -> Result:
        experiment, config = self.experiment, self.experiment.config
        rows: list[Sequence[object]] = [PREDICTION_COLUMNS]
        splits = []
        for seed in experiment.seeds:
            for split in experiment.splits.splits:
                kept = json.loads(self._split_file(split.fold, seed).read_bytes())
                splits.append(kept["record"])
                for sample, prediction in zip(split.test, kept["predictions"], strict=True):
                    name = experiment.loaded.public(sample.id)
                    rows.append((seed, split.fold, name, prediction))
        versions = {name: metadata.version(name) for name in _LIBRARIES}
        versions |= {c.offer.package: c.offer.version for c in config.plugins}
        record = {
            "schema": SCHEMA,
            "id": experiment.id,
            "name": config.request.name,
            "config": experiment.config_record,
            "departures": config.departures,
            "fingerprint": experiment.fingerprint,
            "metrics": summarise(splits),
            "validation": validation(splits),
            "data": experiment.data_record(),
            "backbone": kept["backbone"],
            "seconds": round(sum(split["seconds"] for split in splits), 1),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": versions | {"python": platform.python_version()},
            "stamp": self._stamp,
            "splits": splits,
        }
        seen = {sample.id for split in experiment.splits.splits for sample in split.train}
        model_files.save_seen(
            self.path, [experiment.loaded.signatures[name] for name in sorted(seen)]
        )
        write_bytes(self.path / PREDICTIONS, csv_text(rows).encode())
        write_json(self.path / RESULT, record)
        shutil.rmtree(self._unfinished)
        return read_result(self.path)

    def _split_file(self, fold: int, seed: int) -> Path:
        return self._unfinished / f"seed{seed}-fold{fold}.json"


def _json(path: Path) -> Any:
    with suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())
    return None
