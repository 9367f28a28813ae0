"""The published datasets, in the forms that people have them."""

import io
import shutil
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

import layouts
from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.data.load import load_dataset
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest
from fbpbench_datasets import mebeauty, scut
from fbpbench_datasets.ids import name_hash
from fbpbench_datasets.lists import split_hash
from support import cli, cli_json, own_dataset, picture, predictions, tiny

TASKS = ("regression", "classification")


def zipped(folder):
    return shutil.make_archive(str(folder), "zip", folder.parent, folder.name)


def fingerprints(dataset, data_dir, protocols=("5fold", "official"), tasks=TASKS):
    options = {"dataset": dataset, "data_dir": data_dir, "head": "constant"}
    runs = [
        tiny(protocol=protocol, task=task, **options) for protocol in protocols for task in tasks
    ]
    return [result.record["fingerprint"] for result in runs]


def test_every_form_of_scut_has_one_fingerprint(tmp_path, monkeypatch):
    root = layouts.scut(tmp_path / "a")
    expected = fingerprints("scut-fbp5500", root)
    assert len(set(expected)) == 4
    lists_zipped = layouts.scut(tmp_path / "b")
    zipped(lists_zipped / "train_test_files")
    shutil.rmtree(lists_zipped / "train_test_files")
    old_names = layouts.scut(tmp_path / "c", old_names=True)
    layouts.lsafbd(root.parent), layouts.mebeauty(root.parent)
    both_names = layouts.scut(tmp_path / "d")
    shutil.copytree(
        old_names / "train_test_files/5_folders_cross_validations_files", both_names / "old"
    )
    for form in (
        both_names,
        root.parent,
        zipped(root),
        lists_zipped,
        zipped(lists_zipped),
        old_names,
    ):
        assert fingerprints("scut-fbp5500", form) == expected
    monkeypatch.setenv("FBPBENCH_DATA", str(tmp_path / "c"))
    assert fingerprints("scut-fbp5500", None) == expected


def test_scut_uses_the_official_folds_and_the_lowest_mode(tmp_path):
    root = layouts.scut(tmp_path)
    rows = predictions(tiny(dataset="scut-fbp5500", data_dir=root, head="ldl"))
    assert {row["image"] for row in rows if row["fold"] == "2"} == set(layouts.SCUT_NAMES[8:16])
    record = cli_json("data", "check", "--dataset=scut-fbp5500", "--data-dir", root)
    assert record["class_counts"] == {"0": 7, "1": 9, "2": 8, "3": 8, "4": 8}
    assert record["subgroups"]["gender"] == {"female": 20, "male": 20}


def test_the_workbook_is_read_only_when_needed(tmp_path):
    root = layouts.scut(tmp_path)
    options = {"dataset": "scut-fbp5500", "data_dir": root}
    by_mode = tiny(task="classification", **options)
    (root / "All_Ratings.xlsx").write_text("not a workbook")
    assert tiny(**options).record["data"]["n_samples"] == 40
    (root / "All_Ratings.xlsx").unlink()
    with pytest.raises(UserError, match=r"dataset\.classes=rounded"):
        tiny(task="classification", **options)
    rounded = tiny(task="classification", set={"dataset.classes": "rounded"}, **options)
    assert rounded.record["fingerprint"] != by_mode.record["fingerprint"]
    assert (
        cli_json("data", "check", "--dataset=scut-fbp5500", "--data-dir", root)["n_samples"] == 40
    )


def test_the_kaggle_and_hugging_face_copies_agree_and_say_their_folds_are_generated(tmp_path):
    images = layouts.scut(tmp_path) / "Images"
    shutil.copytree(images, tmp_path / "kaggle" / "Images" / "Images")
    layouts.write_list(tmp_path / "kaggle" / "labels.txt", layouts.scut_rows())
    rows = [
        {
            "image": {"bytes": (images / name).read_bytes()},
            "image_name": name,
            "beauty_score": score,
        }
        for name, score in layouts.scut_rows()
    ]
    (tmp_path / "hub" / "data").mkdir(parents=True)
    for side, part in (("train", rows[:30]), ("test", rows[30:])):
        path = tmp_path / "hub" / "data" / f"{side}-00000-of-00001.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(part), path)
    kaggle, hub = (
        tiny(dataset="scut-fbp5500", data_dir=name, out=f"{name}-out") for name in ("kaggle", "hub")
    )
    assert predictions(kaggle) == predictions(hub)
    assert hub.record["data"]["split_source"] == "generated"


def test_scut_folds_that_overlap_are_refused(tmp_path):
    root = layouts.scut(tmp_path)
    layouts.write_list(next(root.rglob("train_3.txt")), layouts.scut_rows())
    with pytest.raises(UserError, match="do not divide"):
        tiny(dataset="scut-fbp5500", data_dir=root)


def test_mebeauty(tmp_path):
    root = layouts.mebeauty(tmp_path)
    record = cli_json("data", "check", "--dataset=mebeauty", "--data-dir", root)
    assert record["class_counts"] == {"0": 10, "1": 14, "2": 16}
    assert record["subgroups"]["ethnicity"] == {"asian": 20, "indian": 20}
    assert record["splits"]["official"]["sizes"] == [[30, 10]]
    assert fingerprints("mebeauty", zipped(root)) == fingerprints("mebeauty", root)


def test_only_the_gaps_of_mebeautys_own_release_are_let_through(tmp_path, monkeypatch):
    root, name = layouts.mebeauty(tmp_path), layouts.MEBEAUTY_NAMES[4]
    (root / "original_images" / name).unlink()
    with pytest.raises(UserError, match=rf"train_2022.txt row 3: {name}"):
        tiny(dataset="mebeauty", data_dir=root)
    monkeypatch.setattr(mebeauty, "_KNOWN_MISSING", name_hash(name))
    (skipped,) = tiny(dataset="mebeauty", data_dir=root).record["data"]["skipped"]
    assert (skipped["image"], skipped["known"]) == (name, True)


def test_an_official_split_drops_a_test_images_copies_from_training(tmp_path):
    root = layouts.mebeauty(tmp_path)
    test, train = (root / "original_images" / layouts.MEBEAUTY_NAMES[n] for n in (3, 4))
    shutil.copy(test, train)
    (split,) = tiny(dataset="mebeauty", data_dir=root, protocol="official").splits
    assert (split["n_train"], split["n_test"], split["n_dropped"]) == (29, 10, 1)


def test_lsafbd_has_classes_only(tmp_path):
    options = {"dataset": "lsafbd", "data_dir": layouts.lsafbd(tmp_path), "protocol": "official"}
    (split,) = tiny(task="classification", augmenter="omega", **options).splits
    assert (split["n_train"], split["n_synthetic"], split["n_test"]) == (30, 12, 10)
    with pytest.raises(UserError, match="no scores"):
        tiny(**options)


def test_nothing_is_written_into_the_dataset(tmp_path):
    root = layouts.scut(tmp_path / "data")
    zipped(root / "train_test_files")
    shutil.rmtree(root / "train_test_files")
    before = sorted(root.parent.rglob("*")), content_digest(root)
    tiny(dataset="scut-fbp5500", data_dir=root, backbone="dit", augmenter="omega", protocol="8:2")
    assert (sorted(root.parent.rglob("*")), content_digest(root)) == before


@pytest.mark.parametrize(
    "name", ["../escaped.png", "a/../../escaped.png", "..\\escaped.png", "/escaped.png"]
)
def test_a_zip_cannot_write_outside_its_folder(name, tmp_path, cold):
    cache, content = cold(), io.BytesIO()
    picture(0).save(content, "png")
    with zipfile.ZipFile("faces.zip", "w") as archive:
        archive.writestr(name, content.getvalue())
    outcome = cli("data", "check", "--dataset=folder", "--data-dir=faces.zip", fails=True)
    assert "outside its folder" in outcome.stderr
    assert not [*cache.rglob("escaped*"), *tmp_path.rglob("escaped*")]


def test_a_zip_over_the_limit_or_cut_short_is_refused(tmp_path, monkeypatch):
    archive = zipped(layouts.lsafbd(tmp_path))
    (tmp_path / "half.zip").write_bytes((tmp_path / "LSAFBD.zip").read_bytes()[:5000])
    with pytest.raises(UserError, match="nor a readable zip"):
        tiny(dataset="lsafbd", data_dir="half.zip")
    monkeypatch.setattr("fbpbench.data.reading.files.MAX_ZIP_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit"):
        tiny(dataset="lsafbd", data_dir=archive)


def sources(dataset, data_dir):
    splits = cli_json("data", "check", "--dataset", dataset, "--data-dir", data_dir)["splits"]
    return splits["5fold"]["source"], splits["official"]["source"]


def test_only_the_published_lists_are_called_official(tmp_path, monkeypatch):
    root = layouts.scut(tmp_path)
    assert sources("scut-fbp5500", root) == ("listed", "listed")
    assert tiny(dataset="scut-fbp5500", data_dir=root).record["data"]["split_source"] == "listed"
    keys = [name.removesuffix(".jpg") for name in layouts.SCUT_NAMES]
    folds = [keys[start : start + 8] for start in range(0, 40, 8)]
    monkeypatch.setattr(scut, "_OFFICIAL_FOLDS", split_hash(folds))
    assert sources("scut-fbp5500", root) == ("official", "listed")
    monkeypatch.setattr(scut, "_OFFICIAL_SPLIT", split_hash([keys[:24], keys[24:]]))
    old_names = layouts.scut(tmp_path / "old", old_names=True)
    assert sources("scut-fbp5500", old_names) == ("official", "official")
    assert sources("mebeauty", layouts.mebeauty(tmp_path)) == ("generated", "listed")


def test_a_users_own_fold_and_split_columns_are_listed(tmp_path):
    columns = {"fold": lambda n: n % 5, "split": lambda n: "train" if n % 4 else "test"}
    assert sources("folder", own_dataset(tmp_path / "faces", **columns)) == ("listed", "listed")
    assert cli_json("data", "check", "--dataset=demo")["splits"]["official"]["source"] == "official"


def data_of(name, path, *wanted):
    dataset = choose_one("dataset", name, "small", {}).plugin
    return load_dataset(name, dataset, path, frozenset(wanted), Cache.default()).data


def test_scut_with_old_image_names_or_with_only_its_workbook(tmp_path):
    root = layouts.scut(tmp_path)

    def labels():
        samples = data_of("scut-fbp5500", root, "classes").samples
        return [(s.id, s.score, s.label, s.subgroups) for s in samples]

    expected = labels()
    for image in list((root / "Images").iterdir()):
        image.rename(image.with_name(layouts.OLD_PREFIXES[image.name[:2]] + image.name[2:]))
    assert labels() == expected
    shutil.rmtree(root / "train_test_files")
    assert labels() == expected
    assert data_of("scut-fbp5500", root).ratings.n_raters == 4


def test_mebeauty_has_its_raters_scores(tmp_path):
    root = layouts.mebeauty(tmp_path)
    before = data_of("mebeauty", root)
    layouts.mebeauty_workbook(root)
    after = data_of("mebeauty", root)
    assert (after.samples, after.scale) == (before.samples, before.scale)  # so run ids stay
    first = {s.id: s for s in data_of("mebeauty", root, "histograms").samples}
    assert first[layouts.MEBEAUTY_NAMES[0]].histogram == (0.5, 0.5, *[0] * 8)
    outcome = cli("data", "check", "--dataset=mebeauty", "--data-dir", root)
    assert "Ratings: 80 from 2 raters" in outcome.stdout
    assert "WORKER" not in outcome.output


def test_omi_has_adults_only_and_their_ratings_of_attractiveness(tmp_path):
    data = data_of("omi", layouts.omi(tmp_path), "histograms")
    assert {s.id: s.score for s in data.samples} == {f"{n}.jpg": n + 5 for n in range(41) if n % 4}
    assert data.ratings.values["3.jpg"] == [3, 13]
    assert data.samples[0].histogram == pytest.approx((0.45, 0.5, 0.05, *[0] * 8))
    assert (data.problems, data.reading.unlisted, data.samples[0].subgroups) == ([], [], {})


def test_a_refiled_image_of_mebeauty_is_left_out_and_said_to_be(tmp_path, capfd):
    root, name = layouts.mebeauty(tmp_path), "female/asian/only.jpg"
    picture(5000).save(root / "original_images/female/indian/only.jpg")
    with (root / "scores/train_2022.txt").open("a") as listing:
        listing.write(f"{name} 3.4\n")
    data = data_of("mebeauty", root)
    (problem,) = data.problems
    assert (len(data.samples), problem.image, problem.known) == (40, name, True)
    assert problem.reason == "it was refiled as female/indian/only.jpg"
    assert "refiled" in capfd.readouterr().err
