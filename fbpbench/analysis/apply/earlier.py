"""What the models of version 0.1.0 did not record, and how it is made up for.

`results/earlier.py` does the same for their results.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from fbpbench.analysis.restore import restored_backbones, restored_plugin
from fbpbench.api import UserError
from fbpbench.results.result import Result
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.stamp import changes
from fbpbench.training.model_files import Model, load_checkpoint
from fbpbench.training.pipeline import Pipeline, has_changed
from fbpbench.training.services.external import ExternalData

ANY_ASPECT = 0.75, 1, 1.333
"""For a run that did not record its images' width over their height."""


def face_place(result: Result) -> dict[str, tuple[float, ...]]:
    """Where the faces lie, if the run's dataset declares it."""
    with suppress(UserError):
        if place := restored_plugin(result, "dataset", {}).plugin.face_place:
            return asdict(place)
    return {}


def require_same_start(result: Result, model: Model, method: Pipeline) -> None:
    """A network that was trained whole kept no example of its own. The run's stamp has the probe
    of the untrained backbone, which serves if that can still be built."""
    if model.example or model.frozen:
        return
    starts = None
    with suppress(UserError, OSError):
        starts = method.starting_points({})
    if starts and changes(result.record["stamp"], {"probe": [x for s in starts for x in s.sketch]}):
        raise has_changed(f"The backbone {method.backbones.name!r}")


def unrecorded_images(result: Result, model: Model) -> list[bytes]:
    """The signatures of what a run learnt from beside its dataset. They are read again."""
    try:
        return list(_read_again(result, model)) if result.from_first_release else []
    except (UserError, OSError) as error:
        raise UserError(
            "This run also learnt from a corpus, a checkpoint or an auxiliary dataset, and version "
            "0.1.0 did not record those images. They must be found to be left out of the test, so "
            f"put them back, or run the method again. {error}"
        ) from error


def _read_again(result: Result, model: Model) -> Iterator[bytes]:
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
