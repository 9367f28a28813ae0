"""Which images a finished run's models learnt from."""

from collections.abc import Iterator
from pathlib import Path

from fbpbench.analysis.restore import restored_backbones, restored_plugin
from fbpbench.api import UserError
from fbpbench.results.result import Result
from fbpbench.storage.cache import Cache
from fbpbench.training.external import ExternalData
from fbpbench.training.model_files import Model, load_checkpoint, load_seen


def seen_images(result: Result, model: Model) -> list[bytes]:
    """Their signatures. `model` is any of the run's models."""
    seen = load_seen(result.folder)
    if not result.from_first_release:
        return seen
    try:
        return [*seen, *_unrecorded(result, model)]
    except (UserError, OSError) as error:
        raise UserError(
            "This run also learnt from a corpus, a checkpoint or an auxiliary dataset, and version "
            "0.1.0 did not record those images. They must be found to be left out of the test, so "
            f"put them back, or run the method again. {error}"
        ) from error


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
