"""What the harness lends to a plugin's commands: `api.Workshop`."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from fbpbench import checkpoints, config, progress, tensors
from fbpbench.api import MODEL_FILE, Job, Plugin, Preset, Trainer, UserError
from fbpbench.cache import Cache, locked
from fbpbench.context import RunContext
from fbpbench.corpus import read_corpus
from fbpbench.hardware import Hardware
from fbpbench.storage import write_json

P = TypeVar("P", bound=Plugin)


class Workshop(RunContext):
    def __init__(self, device: str, precision: str, exclude: Sequence[Path] = ()) -> None:
        cache = Cache.default()
        guarded = [s for path in exclude for s in read_corpus(path, (), cache).signatures]
        super().__init__(Hardware.choose(device, precision), cache, {}, guarded)

    def options(self, cls: type[P], kind: str, preset: Preset, settings: Iterable[str]) -> P:
        return config.configure(cls, kind, preset, config.only(kind, settings))[0]

    def train_into(
        self,
        job: Job,
        folder: Path,
        lead: bool = True,
        watch: Callable[[Trainer, int], None] = lambda trainer, done: None,
    ) -> None:
        checkpoint, key = folder / "resume.safetensors", self.identity(job)
        if not lead:
            progress.as_worker(bars=False)
        with locked(folder / ".lock", str(folder)) if lead else nullcontext():
            _require_same(folder, key, checkpoint)
            if (folder / MODEL_FILE).exists():
                checkpoints.load(folder)
                progress.note(f"{folder} already holds this model.")
                return
            note = {"job": job.name, "key": key, "settings": dict(job.settings)}
            if lead:
                write_json(folder / "training.json", note)
            state, report = self.carry_out(job, checkpoint, lead, watch)
            if lead:
                seen = [s for corpus in self.corpora.values() for s in corpus.signatures]
                checkpoints.save(folder, state, note | report, seen)
                write_json(folder / "training.json", note | report)
                checkpoint.unlink(missing_ok=True)

    def load(self, path: Path) -> dict[str, Tensor]:
        return checkpoints.load(path).state


def _require_same(folder: Path, key: str, checkpoint: Path) -> None:
    """The folder may hold days of work, so nothing in it is ever started over."""
    stored = None
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads((folder / "training.json").read_bytes()).get("key")
    if stored != key and (checkpoint.exists() or (folder / MODEL_FILE).exists()):
        raise UserError(f"{folder} holds a model with other options or images. Give another --out.")
    if checkpoint.exists() and tensors.load(checkpoint) is None:
        raise UserError(f"{checkpoint} is damaged. Delete it to start again.")
