"""Nothing about the test images may shape a prediction."""

import runpy
import shutil
from dataclasses import replace

import pytest
import torch

import fbpbench
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.data.images import decoding
from fbpbench.data.images.pixel_cache import CachedPixels
from fbpbench.results.predictions import read_validation
from fbpbench.runner.prepare import prepare
from fbpbench.storage.files import content_digest
from fbpbench.storage.tensors import state_digest
from fbpbench.training.model_files import load_model, model_file
from fbpbench.training.services.context import RunContext
from fbpbench_datasets.demo import Demo
from fbpbench_heads.ridge import Ridge
from networks import Attentive, small_network
from support import own_dataset, picture, predictions, tiny

HEADS = ["mlp", "linear", "ridge", "kernel", "blend", "ldl", "constant"]
METHODS = [{"head": head} for head in HEADS]
METHODS += [{"augmenter": name, "backbone": "dit", "head": "mlp"} for name in ("gan", "omega")]
METHODS += [{"augmenter": "omega", "backbone": "dit", "head": "mlp", "tune": "full"}]
METHODS += [{"augmenter": "omega", "set": {"augmenter.source": "resample"}}]
CASES = [(method, task) for method in METHODS for task in ("regression", "classification")]

BRIEF = {"train.epochs": 2}
WHOLE = {"tune": "full", "backbone": small_network(), "head": "linear"}
REPEATS = {"augmenter.source": "resample"}
SCORES_ONLY = [{"head": "svr"}, {"head": "rank", "set": BRIEF | {"head.same": "hair"}}]
SCORES_ONLY += [
    {"head": head, "set": BRIEF}
    for head in ("squared", "robust", "combo", "histogram", "dual", "comparator")
]
SCORES_ONLY += [
    WHOLE | {"head": "comparator", "set": BRIEF | {"train.refit": True, "train.unfreeze": 1}},
    {"backbone": Attentive()},
    WHOLE | {"backbone": Attentive()},
    {"method": "comboloss", "backbone": small_network(), "head": "combo"},
]
CASES += [(method, "regression") for method in SCORES_ONLY]
CASES += [
    (WHOLE | {"augmenter": "omega+mixup+jitter+randaugment", "set": REPEATS}, task)
    for task in ("regression", "classification")
]


def in_words(value):
    names = (v if isinstance(v, str) else type(v).__name__ for v in value.values())
    return "-".join(names)


def relabel_the_test_images(monkeypatch):
    load = Demo.load

    def relabelled(*arguments):
        data, wrong = load(*arguments), {"score": 5.0, "label": 4, "histogram": (0, 0, 0, 0, 1)}
        samples = [replace(s, **wrong) if s.split == "test" else s for s in data.samples]
        return replace(data, samples=samples)

    monkeypatch.setattr(Demo, "load", relabelled)


@pytest.mark.parametrize(("method", "task"), CASES, ids=[f"{in_words(m)}-{t}" for m, t in CASES])
def test_test_labels_do_not_change_predictions(method, task, cold, monkeypatch):
    cold()
    honest = tiny(protocol="official", task=task, **method)
    cold()
    relabel_the_test_images(monkeypatch)
    changed = tiny(protocol="official", task=task, **method)
    assert changed.metrics != honest.metrics
    assert predictions(changed) == predictions(honest)
    assert changed.record["validation"] == honest.record["validation"]


def test_test_labels_reach_only_the_final_model(cold, monkeypatch):
    monkeypatch.setattr("fbpbench.analysis.apply.explain._draw", lambda *arguments: None)
    photo = picture(900)

    def doors(out):
        cold()
        result = tiny(protocol="official", final=True, out=out)
        final, tested = result.model(), result.model(fold=1)
        pixels, cost = tested.preprocess(photo)[None], fbpbench.model_cost(result)
        maps = fbpbench.explain(result, photo, f"{out}/maps", fold=1).maps["whole"]
        found = [predictions(result), float(tested(pixels)), maps.tolist(), cost.trained, cost.macs]
        script = fbpbench.export(result, f"{out}/onnx", fold=1) / "predict.py"
        found.append(runpy.run_path(str(script))["predict"](photo))
        return found, float(final(pixels))

    honest, honest_final = doors("honest")
    relabel_the_test_images(monkeypatch)
    changed, changed_final = doors("changed")
    assert changed == honest
    assert changed_final != honest_final


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_an_undeclared_range_and_classes_come_from_training(task, tmp_path, cold):
    def run(score, label):
        cold()
        columns = {
            "score": lambda n: score if n < 10 else 1 + n % 9,
            "class": lambda n: label if n < 10 else 1 + n % 3,
            "split": lambda n: "test" if n < 10 else "train",
        }
        data = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces", **columns)}
        return predictions(
            tiny(augmenter="omega", head="mlp", protocol="official", task=task, **data)
        )

    assert run(score=5, label=2) == run(score=10, label=0)


def test_no_test_image_reaches_the_gan_the_dit_or_the_fit(tmp_path, cold, monkeypatch):
    cold()
    folder = own_dataset(tmp_path / "faces", fold=lambda n: n % 5)
    shutil.copy(folder / "000.png", folder / "001.png")  # a test image of fold 1, listed in fold 2
    given, fitted, pixels, fit = [], [], RunContext.pixels, Ridge.fit

    def watch_pixels(self, files, *others):
        given.append({decoding.decode(file).tobytes() for file in files})
        return pixels(self, files, *others)

    def watch_fit(self, features, labels, *others):
        fitted.append(features[~labels.synthetic, -3:])
        return fit(self, features, labels, *others)

    monkeypatch.setattr(RunContext, "pixels", watch_pixels)
    monkeypatch.setattr(Ridge, "fit", watch_fit)
    settings = {"pixels.size": 1, "dit.size": 16, "dit.steps": 2}
    result = tiny(
        dataset="folder", data_dir=folder, backbone="dit+pixels", augmenter="omega", set=settings
    )

    del fitted[:2]  # the head's replay, on made-up features
    # For each fold: the GAN, its judge and the DiT; the inner and the whole fit.
    assert (len(given), len(fitted)) == (15, 10)
    for fold in range(5):
        paths = [
            folder / row["image"] for row in predictions(result) if row["fold"] == str(fold + 1)
        ]
        tested = {decoding.decode(path).tobytes() for path in paths}
        colours = next(decoding.batches([paths], 1, "bicubic")).flatten(1) / 127.5 - 1
        for seen in given[3 * fold :][:3]:
            assert len(seen) > 25
            assert not seen & tested
        for rows in fitted[2 * fold :][:2]:
            assert torch.cdist(rows, colours, p=1).min() > 1e-3


def test_other_test_images_do_not_change_a_prediction(tmp_path, cold):
    folder = own_dataset(tmp_path / "faces", split=lambda n: "test" if n < 10 else "train")
    method = {"backbone": "dit", "augmenter": "omega", "head": "mlp", "protocol": "official"}
    before = predictions(tiny(dataset="folder", data_dir=folder, **method))
    for number in range(1, 10):
        picture(500 + number).save(folder / f"{number:03}.png")
    cold()
    after = predictions(tiny(dataset="folder", data_dir=folder, **method))
    assert after[0] == before[0]
    assert after[1] != before[1]


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_a_warm_cache_gives_what_a_cold_one_does(tune, cold):
    method = {"backbone": "dit", "augmenter": "omega", "head": "mlp", "protocol": "8:2", "seeds": 2}
    cold()
    first = predictions(tiny(out="cold", tune=tune, **method))
    assert predictions(tiny(out="warm", tune=tune, **method)) == first
    cold()
    tiny(out="other", backbone="dit", protocol="8:2")  # leaves the cache half warm
    assert predictions(tiny(out="half", tune=tune, **method)) == first
    assert first[0]["prediction"] != first[len(first) // 2]["prediction"]  # the seeds differ


@pytest.mark.parametrize("head", ["linear", "rank", "comparator"])
def test_mixing_and_pairing_keep_validation_images_out_of_the_fit(head, tmp_path, monkeypatch):
    """With one epoch there is nothing to choose, so a validation image could reach the model only
    through a mix, a pair or a reference."""
    folder = own_dataset(tmp_path / "faces", split=lambda n: "test" if n < 10 else "train")
    settings = {"train.epochs": 1, "train.batch_size": 4, "mixup.alpha": 2}
    settings |= {"head.same": None} if head == "rank" else {}
    options = WHOLE | {"head": head, "augmenter": "mixup", "protocol": "official", "set": settings}
    before = tiny(dataset="folder", data_dir=folder, **options)
    (held_out,) = read_validation(before.folder).values()
    read = CachedPixels.__getitem__

    def inverting(names):
        keys = {content_digest(folder / name) for name in names}

        def changed(self, rows):
            stored = read(self, rows)
            chosen = torch.tensor([self.keys[row] in keys for row in rows.tolist()])
            return torch.where(chosen[:, None, None, None], 255 - stored, stored)

        monkeypatch.setattr(CachedPixels, "__getitem__", changed)
        result = tiny(dataset="folder", data_dir=folder, out=f"out{len(names)}", **options)
        return load_model(model_file(result.folder, 1, 0)).fit.arrays

    honest = state_digest(load_model(model_file(before.folder, 1, 0)).fit.arrays)
    trained_on = next(f"{n:03}.png" for n in range(10, 40) if f"{n:03}.png" not in held_out)
    assert len(held_out) > 1
    assert state_digest(inverting(set(held_out))) == honest
    assert state_digest(inverting({trained_on})) != honest


def test_training_is_given_no_test_label():
    experiment = prepare(resolve(Request(backbone="pixels", set={"dataset.n_samples": 60})))
    tested = [sample for fold in experiment.folds for sample in fold.split.test]
    known = [*tested, *experiment.dataset.data.samples]
    assert {(sample.score, sample.label, sample.histogram) for sample in known} == {(None,) * 3}
    assert len(tested) == 60
    assert experiment.dataset.data.ratings is None
