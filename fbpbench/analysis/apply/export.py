"""Writes a run's model as an ONNX file, with a script that runs it and a model card."""

import inspect
import logging
import re
import runpy
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

from fbpbench import progress
from fbpbench.analysis.apply.module import RunModel
from fbpbench.analysis.apply.outlet import new_folder, require_extra
from fbpbench.analysis.apply.predict import Models, chosen_models, framed_photos, restored_models
from fbpbench.api import UserError
from fbpbench.config.plugins import find_plugin
from fbpbench.config.registry import discover
from fbpbench.config.request import PathArgument
from fbpbench.data.faces.aligned import SIDE
from fbpbench.data.faces.geometry import TEMPLATE, Square
from fbpbench.errors import blaming
from fbpbench.hardware import Hardware
from fbpbench.leaderboard.formats.table import Table, as_markdown
from fbpbench.results import wording
from fbpbench.results.read import Run, load
from fbpbench.results.statistics import subgroups
from fbpbench.storage.cache import using_cache
from fbpbench.storage.files import write_bytes
from fbpbench.templates import render
from fbpbench.training.fitted import mean_prediction
from fbpbench.training.model_files import FINAL
from fbpbench.training.outputs import in_classes

_TOLERANCE = 1e-3


@using_cache()
def export(
    run: Run,
    out: PathArgument,
    fold: int | None = None,
    seed: int | None = None,
    with_features: bool = False,
) -> Path:
    """Write the models that `predict` would use into a new folder, and return it.

    It gets `model.onnx`, a `predict.py` that needs only onnxruntime, NumPy and Pillow, and a model
    card. Some heads hold features of their training images. Unless the dataset is public, those
    are exported only `with_features`.
    """
    require_extra("onnx", "onnxscript", "onnxruntime")
    result = load(run)
    models = chosen_models(result, fold, seed)
    with new_folder(out) as folder:
        model = RunModel(result, models, "cpu")
        public = result.record["data"].get("public_labels")
        if _holds_features(model) and not (public or with_features):
            raise UserError(
                "This run's head holds features of its training images, from which those faces "
                "can be recognised, and its dataset is not declared public. Give --with-features "
                "if you may share them, or run a head that holds none, such as ridge or mlp."
            )
        batches = _write_onnx(model, folder / "model.onnx")
        script = render(
            "export/predict.py.jinja",
            views=[asdict(view) for view in model.views],
            class_names=repr(model.class_names),
            template=TEMPLATE.tolist(),
            side=SIDE,
            square=inspect.getsource(Square),
        )
        write_bytes(folder / "predict.py", script.encode())
        difference = _difference(models, model, folder / "predict.py")
        if not difference <= _TOLERANCE:
            raise UserError(
                f"The ONNX file differs from `predict` by {difference:.2g}, so nothing is "
                "exported. A backbone or head may draw random numbers, or compute outside torch."
            )
        progress.note(f"The ONNX file agrees with `predict`, to within {difference:.1e}.")
        write_bytes(folder / "README.md", _card(model, models, batches, difference).encode())
    return Path(out).expanduser()


def _holds_features(model: RunModel) -> bool:
    """Any matrix that a head stores and does not train may, unless its columns are the classes."""
    return any(b.dim() > 1 and b.shape[-1] != len(model.class_names) for b in model.heads.buffers())


def _write_onnx(model: RunModel, file: Path) -> bool:
    """Returns whether it takes any number of images. If the model's code fixes that number, as
    `len(images)` does, it takes one."""
    from onnxscript import opset18

    def log_sigmoid(x: Any) -> Any:
        """torch would write the logarithm of the sigmoid, which is infinite far below zero."""
        return opset18.Neg(opset18.Softplus(opset18.Neg(x)))

    example = torch.rand(2, *model.input_shape, generator=torch.Generator())
    for library in ("onnxscript", "torch.onnx"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns about its own internals
            try:
                any_number = ({0: torch.export.Dim.DYNAMIC},)
                traced = torch.export.export(model, (example,), dynamic_shapes=any_number)
            except Exception:  # torch's errors here share no type
                traced = torch.export.export(model, (example[:1],))
            program = torch.onnx.export(
                traced,
                output_names=["prediction"],
                custom_translation_table={torch.ops.aten.log_sigmoid.default: log_sigmoid},
                verbose=False,
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"torch cannot write this run's model as ONNX: {cause}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold stack traces, with this machine's paths
    program.save(file)
    return bool(program.model.graph.inputs[0].shape[0] != 1)


def _difference(models: Models, model: RunModel, script: Path) -> float:
    """The largest between the script and `predict` in float32, on made-up images."""
    noise = np.random.default_rng(0)
    blots = (noise.integers(256, size=(n, n, 3), dtype=np.uint8) for n in (2, 8, 32))
    images = [Image.fromarray(b).resize((SIDE, SIDE), Image.Resampling.BICUBIC) for b in blots]
    exported = runpy.run_path(str(script))["predict"]
    with blaming("The ONNX file"):
        found = torch.from_numpy(np.stack([exported(image, TEMPLATE * SIDE) for image in images]))
    outputs = []
    with TemporaryDirectory() as scratch:
        _, photos = framed_photos(model.result, images, True, Path(scratch))
        files = [Path(str(photo.file.file)) for photo in photos if photo.file]
        for pipeline, fitted in restored_models(models, Hardware.choose("cpu", "fp32")):
            output = pipeline.predict(fitted, files)
            outputs.append(in_classes(output, fitted.scale.class_names, model.class_names))
    return float((found - mean_prediction(outputs)).abs().max())


def _card(model: RunModel, models: Models, batches: bool, difference: float) -> str:
    result = model.result
    scores = [[word, wording.mean_and_sd(result, m)] for m, word in result.headings.items()]
    groups = [
        [g.attribute, g.value, f"{g.n:,}", wording.figure(g.score), wording.signed(g.bias)]
        for g in subgroups.pooled(result)
    ]
    headers = ["Attribute", "Group", "Test images", result.headings[subgroups.metric_of(result)]]
    return render(
        "export/card.md",
        model=model,
        result=result,
        data=result.record["data"],
        wording=wording,
        text=as_markdown,
        files=[file.stem for _, file in models],
        final=models[0][1].name == FINAL.name,
        scores=Table("Scores", ["Metric", "Test images"], scores, wording.notes(result)).markdown(),
        subgroups=groups and Table("Subgroups", [*headers, "Bias"], groups).markdown(),
        holds_features=_holds_features(model),
        terms=_terms(result.config["dataset"]["name"]),
        shape=", ".join(map(str, ("N" if batches else 1, *model.input_shape))),
        difference=difference,
    )


def _terms(dataset: str) -> str:
    """What the instructions for getting a dataset say of its licence."""
    with suppress(UserError):
        text = getattr(find_plugin("dataset", dataset, discover()).cls, "instructions", "")
        return " ".join(s for s in re.split(r"(?<=\.)\s", text) if re.search("commercial|licen", s))
    return ""
