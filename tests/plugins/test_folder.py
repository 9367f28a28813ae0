"""Label tables as people save them, and rows that cannot be used."""

import json
import shutil
import unicodedata
from pathlib import Path

import openpyxl
import pytest

from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.config.request import path_of
from fbpbench.data.load import load_dataset, require_usable
from fbpbench.storage.cache import Cache
from fbpbench_datasets.ids import image_ids
from support import cli, cli_json, own_dataset, picture, pictures, predictions, tiny

SCORES = {"anna.jpg": 3.5, "José María.png": 2.25, "two words.JPG": 4.0, "007.webp": 1.0}
CLEAN = "image,score\nanna.jpg,3.5\nJosé María.png,2.25\ntwo words.JPG,4\n007.webp,1\n"
SEMICOLONS = CLEAN.replace(",", ";").replace("3.5", "3,5").replace("2.25", "2,25")
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def folder(tmp_path):
    return pictures(tmp_path / "faces" / "set 1", SCORES).parent


def scores(folder, **options):
    settings = {f"dataset.{key}": value for key, value in options.items()}
    dataset = choose_one("dataset", "folder", "small", settings).plugin
    data = load_dataset("folder", dataset, folder, frozenset(), Cache.default()).data
    require_usable(data, dataset.skip_bad)
    return {sample.id: sample.score for sample in data.samples}


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "quoted decimal commas": CLEAN.replace("3.5", '"3,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "no header": BODY,
    "no header, spaces, decimal commas": SEMICOLONS.partition("\n")[2].replace(";", " "),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case and padding": f" Image , SCORE \n{BODY}",
    "empty rows": "\n" + CLEAN.replace("\n", "\n,\n\n"),
    "a title": f"Ratings, spring term\n\n{CLEAN}",
    "Excel's sep line": f"sep=;\n{SEMICOLONS}",
    "an index column": "".join(f"{n or ''},{row}\n" for n, row in enumerate(CLEAN.splitlines())),
    "backslashes": CLEAN.replace("anna", "C:\\photos\\set 1\\anna").replace("007", "set 1\\007"),
    "no extensions": "image,score\nanna,3.5\nJosé María,2.25\ntwo words,4\n007,1",
    "other letter case": CLEAN.replace("JPG", "jpg"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "a repeated row": CLEAN + "anna.jpg,3.50\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_reads_as_the_clean_one(variant, folder):
    (folder / "labels.csv").write_bytes(VARIANTS[variant].encode())
    assert scores(folder) == SCORES


def test_a_workbook_with_a_title_and_other_sheets(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for name in ("spring", "autumn"):
        sheet = book.create_sheet(name)
        for row in (
            ["Ratings"],
            [],
            [None, "Image", "Score"],
            *([None, *r] for r in SCORES.items()),
        ):
            sheet.append(row)
    book.save(folder / "labels.xlsx")
    with pytest.raises(UserError, match=r"dataset\.sheet"):
        scores(folder)
    assert scores(folder, sheet="autumn") == SCORES


def test_litter_is_ignored_in_a_folder_and_in_a_zip(folder):
    (folder / "labels.csv").write_text(CLEAN, encoding="utf-8")
    (folder / "__MACOSX").mkdir()
    for name in (
        "__MACOSX/anna.jpg",
        "__MACOSX/labels.csv",
        "._anna.jpg",
        "._labels.csv",
        "Thumbs.db",
    ):
        (folder / name).write_bytes(b"\0\5\26\7")
    assert scores(folder) == SCORES
    assert scores(path_of(shutil.make_archive("faces", "zip", folder))) == SCORES


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (CLEAN.encode("cp1252"), r"dataset\.encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), r"dataset\.encoding", {"encoding": "utf-16"}),
        (
            f"image,score,rating\n{BODY}".encode(),
            r"dataset\.score_column",
            {"score_column": "score"},
        ),
        (f"image,beauty\n{BODY}".encode(), r"dataset\.score_column", {"score_column": "beauty"}),
        (f"photo,score\n{BODY}".encode(), r"dataset\.image_column", {"image_column": "photo"}),
        (f"image,label\n{BODY}".encode(), "looks like a score", {"score_column": "label"}),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(content, message, remedy, folder):
    (folder / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        scores(folder)
    assert scores(folder, **remedy) == SCORES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3.5", "3,5", "row 2 has 3 cells"),
        ("anna.jpg", '"anna.jpg', "row 2 opens a quote"),
        ("3.5", "", "row 2: anna.jpg: no score"),
        ("3.5", "good", "row 2: anna.jpg: the score 'good' is not a number"),
        ("3.5", "NaN", "row 2: anna.jpg: the score 'NaN' is not a number"),
        ("3.5", "35", "row 2: anna.jpg: the score 35 is outside 1 to 5"),
        ("anna", "hanna", "row 2: hanna.jpg: there is no such image"),
        ("007.webp", "anna.jpg", "row 2, labels.csv row 5: anna.jpg: its rows disagree"),
    ],
)
def test_a_bad_row_is_named(old, new, message, folder):
    (folder / "labels.csv").write_text(CLEAN.replace(old, new), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        scores(folder, score_range="1,5")


def test_a_name_that_fits_two_files_is_not_guessed(folder):
    pictures(folder, ["set 2/anna.jpg"], 9)
    (folder / "labels.csv").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(UserError, match=r"could be set 1/anna\.jpg or set 2/anna\.jpg"):
        scores(folder)


def test_skip_bad_goes_on_and_records_what_it_skipped(tmp_path):
    folder = own_dataset(tmp_path / "faces")
    (folder / "002.png").unlink()
    (folder / "005.png").write_bytes((folder / "005.png").read_bytes()[:300])
    with pytest.raises(UserError, match=r"(?s)row 4: 002\.png.*row 7: 005\.png"):
        tiny(dataset="folder", data_dir=folder)
    assert not (tmp_path / "results").exists()
    data = tiny(dataset="folder", data_dir=folder, set={"dataset.skip_bad": True}).record["data"]
    assert data["n_samples"] == 38
    assert [(s["image"], s["kind"]) for s in data["skipped"]] == [
        ("002.png", "missing"),
        ("005.png", "unreadable"),
    ]


def test_anonymise_keeps_file_names_out(tmp_path):
    folder = own_dataset(tmp_path / "faces")
    (folder / "002.png").unlink()
    settings = {"dataset.anonymise": True, "dataset.skip_bad": True}
    result = tiny(dataset="folder", data_dir=folder, set=settings)
    assert ".png" not in json.dumps([result.record, predictions(result)])
    cli("verify", result.folder, "--data-dir", folder)


def test_one_persons_images_stay_on_one_side(tmp_path):
    folder = own_dataset(
        tmp_path / "faces", person=lambda n: f"P{n // 4}" if n % 2 else f"p{n // 4}"
    )
    rows = predictions(tiny(dataset="folder", data_dir=folder))
    assert len({(int(row["image"][:3]) // 4, row["fold"]) for row in rows}) == 10


def test_data_check_finds_copies_conflicts_and_what_crosses(tmp_path):
    folder = own_dataset(tmp_path / "faces", fold=lambda n: n % 5)
    picture(0).save(folder / "001.png", compress_level=1)  # other bytes, the same pixels
    picture(2, size=48).save(folder / "003.png", "jpeg")
    (folder / "009.png").unlink()
    arguments = "data", "check", "--dataset=folder", "--data-dir", folder
    record = cli_json(*arguments, "--set=dataset.skip_bad=true")
    assert (record["n_samples"], record["missing"]) == (39, ["009.png"])
    assert (
        record["duplicate_groups"] == record["conflicting_duplicates"] == [["000.png", "001.png"]]
    )
    assert (
        record["near_duplicates"]
        == record["splits"]["5fold"]["near_duplicates"]
        == [["002.png", "003.png"]]
    )
    assert (
        record["splits"]["8:2"]["near_duplicates"]
        == record["splits"]["8:2"]["duplicate_groups"]
        == []
    )
    assert "000.png, 001.png (labels differ; crosses 5fold)" in cli(*arguments, fails=True).stdout


def test_an_absolute_path_is_used_as_it_is_and_never_recorded(tmp_path):
    names = [f"{batch}/{n}.png" for batch in "ab" for n in range(15)] + ["a/only.png"]
    photos = pictures(tmp_path / "photos", names)
    pictures(tmp_path / "study", ["only.png"], 99)
    rows = [f"{photos / name},{n % 5}" for n, name in enumerate([*names, "a/lost.png"])]
    (tmp_path / "study" / "labels.csv").write_text("\n".join(["image,score", *rows]))
    assert set(scores(tmp_path / "study", skip_bad=True)) == {*names[:-1], "only.png"}
    result = tiny(dataset="folder", data_dir="study", set={"dataset.skip_bad": True})
    assert [row["image"] for row in result.record["data"]["skipped"]] == ["lost.png"]
    assert "photos" not in json.dumps([result.record, predictions(result)])


def test_images_with_only_the_root_in_common_get_short_ids():
    images = [Path("/home/anna/a/1.png"), Path("/mnt/disk/b/1.png")]
    assert set(image_ids(images, Path("/study")).values()) == {"a/1.png", "b/1.png"}


def check(folder, *settings, fails=False):
    flags = [f"--set=dataset.{setting}" for setting in settings]
    arguments = "data", "check", "--json", "--dataset=folder", "--data-dir", folder
    return cli(*arguments, *flags, fails=fails)


def test_unknown_is_neither_a_person_nor_a_subgroup(tmp_path):
    unknown = ["N/A", "n.a.", "unknown", "NaN", "-", "?", "None", "#N/A"]
    folder = own_dataset(
        tmp_path / "faces",
        person=lambda n: "N/A" if n < 24 else unknown[n % 8],
        gender=lambda n: unknown[n % 8] if n < 16 else n % 2,
        makeup=lambda n: "none" if n % 2 else "some",
    )
    outcome = check(folder, "subgroups=makeup")
    record = json.loads(outcome.stdout)
    assert record["splits"]["8:2"]["sizes"] == [[32, 8]]
    assert record["subgroups"] == {"gender": {"0": 12, "1": 12}, "makeup": {"none": 20, "some": 20}}
    assert "person 'n/a' (26 images)" in outcome.stderr


@pytest.mark.parametrize("value", [lambda n: 3.17 * (n % 3), lambda n: 20 + n])
def test_a_column_of_measurements_gives_no_subgroups(value, tmp_path):
    outcome = check(own_dataset(tmp_path / "faces", gender=value))
    assert json.loads(outcome.stdout)["subgroups"] == {}
    assert "'gender' holds numbers" in outcome.stderr
    assert "subgroup gender" not in outcome.stderr + outcome.stdout


def test_a_missing_image_does_not_take_its_namesake(folder):
    table = CLEAN.replace("anna", "batch2/anna")
    (folder / "set 1" / "labels.csv").write_text(table, encoding="utf-8")
    with pytest.raises(UserError, match=r"batch2/anna\.jpg: there is no such image"):
        scores(folder)


def test_data_check_fails_when_no_sample_is_usable(tmp_path):
    folder = own_dataset(tmp_path / "faces", score=lambda n: "good")
    message = check(folder, "skip_bad=true", fails=True).stderr
    assert message.count("not a number") == 1
    assert "skip_bad" not in check(folder, fails=True).stderr
