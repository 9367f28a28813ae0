"""What the harness lends to a plugin's commands: `api.Workshop`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fbpbench import progress
from fbpbench.api import MODEL_FILE, Job, Part, Plugin, Preset, Trainer, UserError
from fbpbench.config.resolve import Request, choose_one, configure, only
from fbpbench.data import duplicates
from fbpbench.data.corpus import read_corpus
from fbpbench.data.splits import training_part
from fbpbench.runner.prepare import split_data
from fbpbench.storage import tensors
from fbpbench.storage.cache import Cache, locked
from fbpbench.storage.files import write_json
from fbpbench.training import checkpoints
from fbpbench.training.context import RunContext
from fbpbench.training.hardware import Hardware

if TYPE_CHECKING:
    from accelerate import Accelerator

P = TypeVar("P", bound=Plugin)


class Workshop(RunContext):
    def __init__(
        self,
        device: str,
        precision: str,
        exclude: Sequence[Path] = (),
        team: "Accelerator | None" = None,
    ) -> None:
        cache = Cache.default()
        guarded = [s for path in exclude for s in read_corpus(path, (), cache).signatures]
        super().__init__(Hardware.choose(device, precision), cache, {}, guarded)
        self.team = team

    def options(self, cls: type[P], kind: str, preset: Preset, settings: Iterable[str]) -> P:
        return configure(cls, kind, preset, only(kind, settings))[0]

    def training_part(self, fold: int, **run: Any) -> Part:
        request = Request.of(run)
        dataset = choose_one("dataset", request.dataset, request.chosen_preset, request.set)
        checked, splits = split_data(request, dataset, frozenset({"classes"}), self.cache)
        if not 1 <= fold <= len(splits.splits):
            raise UserError(f"There is no fold {fold}: this protocol has {len(splits.splits)}.")
        self._digests.update((s.image, checked.digests[s.id]) for s in checked.data.samples)
        self._guarded = list(checked.signatures.values())
        self._skip_bad = dataset.plugin.skip_bad
        return training_part(splits.splits[fold - 1], checked.data.scale, request.task)

    def train_into(
        self,
        job: Job,
        folder: Path,
        watch: Callable[[Trainer, int], None] = lambda trainer, done: None,
    ) -> bool:
        checkpoint, lead = folder / "resume.safetensors", not self.team or self.team.is_main_process
        note = self._note(job)
        if not lead:
            progress.as_worker(bars=False)
            _require_same(folder, note["key"], checkpoint)
            if not (folder / MODEL_FILE).exists():
                self.carry_out(job, checkpoint, lead)
            return False
        with locked(folder / ".lock", str(folder)):
            _require_same(folder, note["key"], checkpoint)
            if (folder / MODEL_FILE).exists():
                checkpoints.load(folder)
                progress.note(f"{folder} already holds this model.")
            else:
                write_json(folder / "training.json", note)
                self._keep(job, folder, *self.carry_out(job, checkpoint, lead, watch))
                checkpoint.unlink(missing_ok=True)
        return True

    def snapshot(self, job: Job, trainer: Trainer, folder: Path, report: Mapping[str, Any]) -> None:
        self._keep(job, folder, trainer.product.state_dict(), report)

    def _note(self, job: Job) -> dict[str, Any]:
        return {"job": job.name, "key": self.identity(job), "settings": dict(job.settings)}

    def _keep(
        self, job: Job, folder: Path, state: tensors.State, report: Mapping[str, Any]
    ) -> None:
        seen, _ = duplicates.sign({self.digest(image): image for image in job.images}, self.cache)
        note = {**self._note(job), **report}
        checkpoints.save(folder, state, note, list(seen.values()))
        write_json(folder / "training.json", note)


def _require_same(folder: Path, key: str, checkpoint: Path) -> None:
    """The folder may hold days of work, so nothing in it is ever started over."""
    stored = None
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads((folder / "training.json").read_bytes()).get("key")
    if stored != key and (checkpoint.exists() or (folder / MODEL_FILE).exists()):
        raise UserError(f"{folder} holds a model with other options or images. Give another --out.")
    if checkpoint.exists() and tensors.load(checkpoint) is None:
        raise UserError(f"{checkpoint} is damaged. Delete it to start again.")
