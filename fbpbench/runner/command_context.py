"""What the harness lends to a plugin's commands: `api.Workshop`."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fbpbench import progress
from fbpbench.api import MODEL_FILE, Faces, ImageFile, Job, Part, Plugin, Preset, Trainer, UserError
from fbpbench.config.plugins import choose_one, with_options
from fbpbench.config.request import Request, of_one_kind, path_of
from fbpbench.data.external import read_corpus
from fbpbench.data.images import duplicates
from fbpbench.data.images.guard import Guard
from fbpbench.data.images.montage import save_sheet
from fbpbench.data.load import open_dataset
from fbpbench.data.splits.protocols import make_splits, training_part
from fbpbench.hardware import Hardware
from fbpbench.runner.prepare import guarding
from fbpbench.storage import tensors
from fbpbench.storage.cache import Cache, locked
from fbpbench.storage.files import read_json, write_json
from fbpbench.storage.provenance.code import Code
from fbpbench.training.model_files import Checkpoint, load_checkpoint, save_checkpoint
from fbpbench.training.services.context import RunContext
from fbpbench.training.services.external import ExternalData
from fbpbench.training.services.framing import Framing

if TYPE_CHECKING:
    from accelerate import Accelerator

_NOTE, _RESUME = "training.json", "resume.safetensors"


class CommandContext(RunContext):
    def __init__(
        self,
        device: str,
        precision: str,
        exclude: Sequence[Path] = (),
        team: Accelerator | None = None,
        faces: Faces = "whole",
    ) -> None:
        cache = Cache.default()
        excluded = (read_corpus(path, Guard(), cache) for path in exclude)
        guard = Guard([signature for corpus in excluded for signature in corpus.signatures])
        hardware = Hardware.choose(device, precision)
        super().__init__(hardware, cache, ExternalData(cache, guard), faces)
        self.team, self._has_faces = team, True

    def options[P: Plugin](
        self, cls: type[P], kind: str, preset: Preset, settings: Iterable[str]
    ) -> P:
        return with_options(cls, kind, preset, of_one_kind(kind, settings))

    def training_part(self, fold: int, **run: Any) -> Part:
        request = Request.of(run)
        preset, data_dir = request.chosen_preset(request.dataset), path_of(request.data_dir)
        source = choose_one("dataset", request.dataset, preset, request.set)
        dataset = open_dataset(source, data_dir, ["classes"])
        splits = make_splits(dataset, request.chosen_protocol, path_of(request.split_file))
        if not 1 <= fold <= len(splits.splits):
            raise UserError(f"There is no fold {fold}: this protocol has {len(splits.splits)}.")
        self.remember({s.image: dataset.digests[s.id] for s in dataset.data.samples})
        self.external = guarding(dataset, source.plugin, self.cache)
        faces = request.faces or self.framing.faces
        self._has_faces = dataset.has_faces
        self.framing.faces = faces if dataset.has_faces else "whole"
        part = training_part(splits.splits[fold - 1], dataset.data.scale, request.task)
        self._tell_face_counts([sample.image for sample in part.samples], source.name)
        return replace(part, samples=tuple(self.framing.samples(part.samples)))

    def framed(self, images: Sequence[ImageFile], faces: Faces) -> Sequence[ImageFile]:
        framing = Framing(faces, self.cache)
        framing.face_counts(images, [image.name for image in images]).tell("given")
        return framing.images(images)

    def train_into(
        self,
        job: Job,
        folder: Path,
        watch: Callable[[Trainer, int], None] = lambda trainer, done: None,
    ) -> bool:
        checkpoint, lead = folder / _RESUME, not self.team or self.team.is_main_process
        note = self._note(job)
        if not lead:
            progress.as_worker(bars=False)
            _require_same(folder, note)
            if not (folder / MODEL_FILE).exists():
                self.jobs.carry_out(job, self, checkpoint, lead)
            return False
        with locked(folder / ".lock", str(folder)):
            _require_same(folder, note)
            if (folder / MODEL_FILE).exists():
                load_checkpoint(folder)
                progress.note(f"{folder} already holds this model.")
            else:
                progress.note(str(self.hardware))
                write_json(folder / _NOTE, note)
                self._keep(job, folder, *self.jobs.carry_out(job, self, checkpoint, lead, watch))
                checkpoint.unlink(missing_ok=True)
        return True

    def snapshot(self, job: Job, trainer: Trainer, folder: Path, report: Mapping[str, Any]) -> None:
        self._keep(job, folder, trainer.product.state_dict(), report)

    def save_sheet(self, images: Tensor, path: Path, columns: int) -> None:
        save_sheet(images, path, columns)

    def _note(self, job: Job) -> dict[str, Any]:
        """It has no library's version, so that days of training can go on after an upgrade."""
        return {
            "job": job.name,
            "key": self.jobs.identity(job),
            "code": Code([job.start]).without_libraries,
            "versions": [metadata.version("fbpbench"), *platform.python_version_tuple()[:2]],
            "settings": dict(job.settings),
            "faces": self.framing.faces,
        }

    def _keep(
        self, job: Job, folder: Path, state: tensors.State, report: Mapping[str, Any]
    ) -> None:
        sources = [self.pin(self.framing.source(image)) for image in job.images]
        seen = duplicates.signatures_of(sources, self.cache, self._has_faces)
        note = {**self._note(job), **report}
        save_checkpoint(folder, Checkpoint(state, note, seen))
        write_json(folder / _NOTE, note)


def _require_same(folder: Path, note: Mapping[str, Any]) -> None:
    """The folder may hold days of work, or the user's own files, so nothing in it is replaced."""
    stored, checkpoint = read_json(folder / _NOTE), folder / _RESUME
    ours = isinstance(stored, dict) and stored.keys() >= {"job", "key", "settings"}
    if (folder / _NOTE).exists() and not ours:
        raise UserError(f"{folder / _NOTE} was not written by fbpbench. Give another --out.")
    if not (checkpoint.exists() or (folder / MODEL_FILE).exists()):
        return
    if not ours or stored["key"] != note["key"]:
        raise UserError(f"{folder} holds a model with other options or images. Give another --out.")
    # Each release, and each Python, hashes the same training otherwise. A release that really
    # trains in another way raises the job's version, which is in the key.
    if stored.get("versions") == note["versions"] and stored["code"] != note["code"]:
        raise UserError(
            f"{folder} holds a model that other training code made. "
            "Give another --out, or restore that code to go on with it."
        )
    if checkpoint.exists() and tensors.load(checkpoint) is None:
        raise UserError(f"{checkpoint} is damaged. Delete it to start again.")
