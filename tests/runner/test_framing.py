"""`--faces`, and what follows from a run's framing."""

import json
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageOps

import fbpbench
from fbpbench import api
from fbpbench.api import UserError
from fbpbench.data.faces.aligned import SIDE
from fbpbench.data.images.decoding import decode
from fbpbench.data.load import load_dataset
from fbpbench.storage.cache import Cache
from fbpbench_datasets.folder.dataset import Folder
from portraits import edited_copies, face_box, on_canvas, portrait, portrait_dataset
from runs import on
from support import TINY_DIT, as_flags, cli, cli_json, picture, tiny

PRETRAIN = "dit", "pretrain", "--sheets=0", "--device=cpu", *as_flags(TINY_DIT)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    two = on_canvas(portrait(90), (240, 128), (112, 0))
    two.paste(portrait(91).resize((96, 96)))
    more = [("none.png", picture(0)), ("two.png", two)]
    return portrait_dataset(tmp_path_factory.mktemp("people") / "people", more=more)


def test_only_the_dit_aligns_unasked_and_drawings_stay_whole(people):
    def faces(*flags):
        return cli_json("run", "--dry-run", *flags)["config"].get("faces")

    data = "--dataset=folder", "--data-dir", people
    assert [faces(*data), faces(*data, "--faces=whole")] == ["aligned", None]
    assert faces(*data, "--backbone=pixels") is faces("--faces=aligned") is None
    assert "--tune full" in cli("run", *data, "--faces=both", "--tune=full", fails=True).stderr
    assert "'aligned'?" in cli("run", "--faces=align", fails=True).stderr


def test_each_framing_tests_every_image_in_one_table_and_predicts_the_same_again(people, cold):
    results = [on(people, faces=faces) for faces in ("whole", "aligned", "both")]
    assert len({result.predictions["prediction"].sum() for result in results}) == 3
    assert len({result.table for result in results}) == 1
    methods = {"pixels + ridge", "pixels + ridge, aligned", "pixels + ridge, both views"}
    assert set(fbpbench.table("results")["method"]) == methods
    cold()
    for result in results[1:]:
        assert result.record["data"]["faces"] == {"none": ["none.png"], "several": ["two.png"]}
        assert fbpbench.verify(result, people).n_predictions == 32
        stored = result.predictions.query("fold == 1")
        again = fbpbench.predict(result, people / stored["image"], fold=1, as_is=True)
        assert list(again["prediction"]) == pytest.approx(list(stored["prediction"]), abs=1e-4)


def test_evaluate_follows_the_framing_and_drops_no_image(people, tmp_path):
    other = portrait_dataset(tmp_path / "other", 10, 200, [("none.png", picture(1))])
    result = on(people, faces="aligned")
    tested = fbpbench.evaluate(result, "folder", other).saved.predictions
    scored = fbpbench.predict(result, other / tested["image"], as_is=True)
    assert len(tested) == 11
    assert list(tested["prediction"]) == pytest.approx(list(scored["prediction"]), abs=1e-4)


@dataclass(frozen=True)
class Borrowing(api.Augmenter):
    """Adds a photo of its own and one of another dataset, and records the sizes that it sees."""

    def plan(self, part, context):
        return api.Plan(2)

    def augment(self, part, seed, context):
        given = context.auxiliary("folder", Path("other")).samples
        lists = [s.image for s in given], context.corpus(Path("other"))
        sizes = [[context.image(image).shape[1] for image in images] for images in lists]
        context.record({"sizes": sizes})
        return [given[0], api.Sample("own", Path("own.png"), 3)]


def test_other_data_are_aligned_and_lose_mirrored_copies_of_the_evaluated_images(people, tmp_path):
    mirrored = ImageOps.mirror(decode(people / "005.png"))
    portrait_dataset(tmp_path / "other", 3, 200, [("copy.png", mirrored)])
    predictions = []
    for own in (portrait(300), on_canvas(portrait(300), (400, 400), (0, 0))):
        own.save("own.png")
        options = {"augmenter": Borrowing(), "set": {"dataset.score_range": "1,5"}}
        result = on(people, faces="aligned", out=f"out{own.width}", **options)
        predictions.append(list(result.predictions["prediction"]))
    assert result.splits[0]["augmenter"]["sizes"] == [[SIDE] * 3] * 2
    assert result.splits[0]["n_synthetic"] == 2
    assert predictions[0] == pytest.approx(predictions[1], abs=0.15)


def test_a_checkpoint_brings_its_framing_and_remembers_the_original_images(people, tmp_path):
    corpus = portrait_dataset(tmp_path / "corpus", 8, 200)
    cli(*PRETRAIN, "--corpus", corpus, "--out=aligned")
    cli(*PRETRAIN, "--corpus", corpus, "--out=whole", "--faces=whole")
    for name in ("aligned", "whole"):
        assert on(people, backbone="dit", set={"backbone.checkpoint": name}).faces == name
    cli(*PRETRAIN, "--corpus", people, "--out=leaky")
    with pytest.raises(UserError, match="32 of the test images"):
        on(people, backbone="dit", set={"backbone.checkpoint": "leaky"})


@pytest.fixture
def with_copies(tmp_path):
    return portrait_dataset(tmp_path / "copied", 20, more=edited_copies())


def parted(result):
    folds = result.predictions.set_index("image")["fold"]
    return sum(folds[f"{n:03}.png"] != folds[f"copy{n}.png"] for n in range(6))


def test_generated_splits_keep_copies_together_and_earlier_splits_still_verify(
    with_copies, monkeypatch
):
    load, pairs = load_dataset, []
    for edition, marks in enumerate([(None, None), (True, None), (True, 3)], 1):
        with monkeypatch.context() as patch:
            patch.setattr("fbpbench.data.load.load_dataset", partial(load, edition=edition))
            result = on(with_copies)
        assert tuple(map(result.record["data"].get, ("faces_compared", "copy_test"))) == marks
        assert fbpbench.verify(result, with_copies).n_predictions == 26
        pairs.append(load("folder", Folder(), with_copies, set(), Cache.default(), edition=edition))
    assert 0 == len(pairs[0].near) < len(pairs[1].near) < len(pairs[2].near) == 6
    assert parted(result) == 0


def test_copies_of_test_images_leave_the_training_part_of_a_split_file(with_copies):
    sides = {f"{n:03}.png": "test" if n < 5 else "train" for n in range(20)}
    sides |= {f"copy{n}.png": "train" for n in range(6)}
    pd.Series(sides, name="split").to_csv("split.csv", index_label="stimulus")
    data = "--dataset=folder", "--data-dir", with_copies, "--split-file=split.csv"
    outcome = cli("data", "splits", *data)
    unused = [line for line in outcome.stdout.splitlines() if line.endswith("unused")]
    assert unused == [f"copy{n}.png,unused" for n in range(5)]
    assert "5 images are left out of training" in outcome.stderr
    result = on(with_copies, split_file="split.csv", seeds=1)
    assert (result.splits[0]["n_train"], result.splits[0]["n_dropped"]) == (16, 5)
    assert result.record["data"]["near_identical_pairs_across_splits"] == 0
    assert fbpbench.verify(result, with_copies).n_predictions == 5


@pytest.fixture
def copies(tmp_path):
    """Four new faces, and edited copies of six of `people`."""
    return portrait_dataset(tmp_path / "copies", 4, 200, edited_copies())


@dataclass(frozen=True)
class Adding(api.Augmenter):
    def plan(self, part, context):
        return api.Plan(10)

    def augment(self, part, seed, context):
        return [api.Sample(file.name, file, 3) for file in sorted(Path("copies").glob("*.png"))]


def test_an_augmenters_edited_copies_are_left_out_of_training_and_of_evaluate(people, copies):
    result = on(people, augmenter=Adding())
    tested = result.predictions.query("image < '006'")["fold"].tolist()
    assert [s["n_synthetic"] for s in result.splits] == [10 - tested.count(n + 1) for n in range(5)]
    more = [("added.png", portrait(200).rotate(90))]
    other = portrait_dataset(Path("other"), 4, 300, more)
    assert fbpbench.evaluate(result, "folder", other).n_overlap == 1


def test_evaluate_leaves_out_edited_copies_even_when_the_images_are_gone(people, copies):
    result = on(shutil.copytree(people, "gone"))
    shutil.rmtree("gone")
    evaluation = fbpbench.evaluate(result, "folder", copies)
    assert (evaluation.n_overlap, evaluation.n_test) == (6, 4)


def test_a_checkpoint_that_saw_edited_copies_of_test_images_is_refused(people, copies):
    cli(*PRETRAIN, "--corpus", copies, "--out=leaky", "--faces=whole")
    with pytest.raises(UserError, match="6 of the test images"):
        on(people, backbone="dit", set={"backbone.checkpoint": "leaky"})


@dataclass(frozen=True)
class Listed(Folder):
    face_place = api.FacePlace((0.8, 0.9, 1), (0.4, 0.5, 0.6), (0.4, 0.5, 0.6))

    def load(self, path, wanted, files):
        copies = [(f"copy{n}.png", f"{n:03}.png") for n in range(9)]  # three are not there
        return replace(super().load(path, wanted, files), copies=copies)


def test_a_dataset_that_lists_its_copies_needs_no_detection(with_copies, cold):
    cache = cold()
    assert parted(tiny(dataset=Listed(), data_dir=with_copies)) == 0
    assert not list(cache.glob("*/faces/*"))


def test_evaluate_then_looks_for_the_faces_of_that_dataset_or_refuses(people, copies):
    result = tiny(dataset=Listed(), data_dir=shutil.copytree(people, "listed"))
    assert fbpbench.evaluate(result, "folder", copies).n_overlap == 6
    shutil.rmtree("listed")
    with pytest.raises(UserError, match="back where it was"):
        fbpbench.evaluate(result, "folder", copies)


@pytest.mark.parametrize("faces", ["whole", "aligned"])
def test_predict_frames_each_photo_as_the_model_learnt_or_gives_no_score(faces, people):
    run, face = on(people, faces=faces), decode(people / "011.png")
    photos = {
        "plain": face,
        "sideways": face.rotate(90),
        "over": face.rotate(180),
        "wide": on_canvas(face, (228, 128), (50, 0)),
        "far": on_canvas(face, (900, 600), (650, 50)),
        "tight": face_box(face),
        "blank": Image.new("RGB", (100, 100), "white"),
    }
    table = fbpbench.predict(run, pd.Series(photos))
    scores, notes = table["prediction"], table["note"]
    assert scores["plain"] == scores["sideways"] == scores["over"]
    near = 1e-6 if faces == "whole" else 0.25
    assert list(scores[["wide", "far"]]) == pytest.approx([scores["plain"]] * 2, abs=near)
    assert notes["plain"] == ("used as it is" if faces == "whole" else "aligned")
    assert notes["sideways"].startswith("turned upright by a quarter turn clockwise")
    assert notes["wide"].startswith("cropped" if faces == "whole" else "aligned")
    assert notes[scores.isna()].to_dict() == {
        "tight": "no score: it is cut closer than the training images",
        "blank": "no score: no face was found",
    }
    assert fbpbench.predict(run, photos["blank"])["prediction"].isna().all()
    assert fbpbench.predict(run, photos.values(), as_is=True)["prediction"].notna().all()


def test_a_result_of_an_earlier_small_preset_verifies_but_a_hidden_departure_does_not(
    faces, monkeypatch
):
    from fbpbench_dit.backbone import Dit

    with monkeypatch.context() as patch:
        patch.setattr(Dit, "presets", Dit.former_presets[0])
        result = on(faces, backbone="dit", preset="small", faces="whole", protocol="8:2")
    fbpbench.verify(result, faces)
    record = result.record | {"departures": result.record["departures"][1:]}
    (result.folder / "result.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="departures"):
        fbpbench.verify(result.folder, faces)
