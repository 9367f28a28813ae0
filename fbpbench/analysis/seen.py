"""Which images a finished run's models learnt from."""

from collections.abc import Iterator
from pathlib import Path

from fbpbench import progress
from fbpbench.analysis.restore import restored_backbones, restored_plugin
from fbpbench.api import UserError
from fbpbench.data.duplicates import WHOLE
from fbpbench.data.guard import Guard
from fbpbench.data.images import Pinned
from fbpbench.data.load import DatasetNotFound, load_dataset
from fbpbench.results.result import Result
from fbpbench.storage.cache import Cache
from fbpbench.training.external import ExternalData
from fbpbench.training.model_files import Model, Seen, load_checkpoint, load_seen


def seen_images(result: Result, model: Model, faces: bool) -> Guard:
    """`model` is any of the run's models. `faces` says whether the faces will be compared."""
    seen = load_seen(result.folder)
    signatures = list(seen.signatures)
    try:
        if result.from_first_release:
            signatures += _unrecorded(result, model)
    except (UserError, OSError) as error:
        raise UserError(
            "This run also learnt from a corpus, a checkpoint or an auxiliary dataset, and version "
            "0.1.0 did not record those images. They must be found to be left out of the test, so "
            f"put them back, or run the method again. {error}"
        ) from error
    return Guard(signatures, _own_images(result, seen) if faces and seen.lacks_faces else ())


def _own_images(result: Result, seen: Seen) -> list[Pinned]:
    """The images of the run's dataset that it trained on, from where it was or FBPBENCH_DATA."""
    known = {signature[:WHOLE] for signature in seen.signatures}
    folder = Path(seen.data_dir) if seen.data_dir and Path(seen.data_dir).exists() else None
    try:
        source = restored_plugin(result, "dataset", {})
        if not source.plugin.has_faces:
            return []
        dataset = load_dataset(source.name, source.plugin, folder, frozenset(), Cache.default())
        trained = [s for s in dataset.data.samples if dataset.signatures[s.id] in known]
        if len(trained) < result.splits[0]["n_train"]:
            raise UserError("The copy that was found lacks some of them.")
    except UserError as error:
        cause = "" if isinstance(error, DatasetNotFound) else error
        if "copy_test" in result.record["data"]:
            raise UserError(
                "The images that this run trained on are needed, to leave their copies out of the "
                f"test. Put the dataset under FBPBENCH_DATA, or back where it was. {cause}".strip()
            ) from error
        progress.note(
            "This run is from an earlier version, which kept nothing of the faces that it trained "
            "on. To leave cropped, turned or mirrored copies of them out too, run it again."
        )
        return []
    return dataset.pinned(trained)


def _unrecorded(result: Result, model: Model) -> Iterator[bytes]:
    """Version 0.1.0 recorded only the evaluated dataset's images, so the rest are read again."""
    external, data = ExternalData(Cache.default(), skip_bad=True), result.record["data"]
    paths = {key: Path(path) for key, path in model.paths.items()}
    for name in data.get("corpora", ()):
        external.corpus(next((path for path in paths.values() if path.name == name), Path(name)))
    for name in data.get("auxiliary", ()):
        external.auxiliary(name, paths.get("augmenter.auxiliary_dir"))
    yield from external.signatures()
    plugins = [member.plugin for member in restored_backbones(result, model.paths).members]
    if any(key.startswith("augmenter.") for key in paths):
        plugins.append(restored_plugin(result, "augmenter", model.paths).plugin)
    for saved in filter(None, (plugin.saved_weights() for plugin in plugins)):
        yield from load_checkpoint(saved).seen
