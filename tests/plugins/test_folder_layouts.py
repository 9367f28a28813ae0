"""Single ratings as studies record them, and the other usual layouts of a user's folder."""

import json
import random
import uuid
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.data.load import load_dataset, require_usable
from fbpbench.data.reading.files import DataFiles
from fbpbench.data.splits.protocols import make_splits, training_part
from fbpbench.storage.cache import Cache
from fbpbench_datasets.folder.scores import usual_range
from support import cli, pictures, tiny

NAMES = [f"{n:03}.png" for n in range(1, 21)]
RATERS = ["W7XQ", "KM2Z", "PP91"]
GIVEN = {name: [1 + n % 5, 1 + n % 4, 2 + n % 3] for n, name in enumerate(NAMES)}
MEANS = {name: fmean(ratings) for name, ratings in GIVEN.items()}
LONG = [["rater", "image", "rating"]]
LONG += [[rater, name, GIVEN[name][n]] for n, rater in enumerate(RATERS) for name in NAMES]
WIDE = [["image", *RATERS], *([name, *ratings] for name, ratings in GIVEN.items())]
BY_RATER = [["rater", *NAMES], *([r, *(GIVEN[m][n] for m in NAMES)] for n, r in enumerate(RATERS))]
SCORES = [["image", "score"], *map(list, MEANS.items())]
LAYOUTS = {
    "ratings": (LONG, {}),
    "images": (WIDE, {"rating_columns": ",".join(RATERS)}),
    "raters": (BY_RATER, {"layout": "raters"}),
}


@pytest.fixture
def faces(tmp_path):
    return pictures(tmp_path / "faces", NAMES)


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path


def with_column(rows, header, value):
    return [[*rows[0], header], *([*row, value(n)] for n, row in enumerate(rows[1:]))]


def changed(rows, row, column, value):
    rows = [list(cells) for cells in rows]
    rows[row][column] = value
    return rows


def settings(options):
    return {f"dataset.{key}": value for key, value in options.items()}


def loaded(path, **options):
    dataset = choose_one("dataset", "folder", "small", settings(options)).plugin
    found = load_dataset("folder", dataset, path, frozenset({"histograms"}), Cache.default())
    require_usable(found.data, dataset.skip_bad)
    return found


def read(faces, rows, **options):
    return loaded(write(faces / "labels.csv", rows), **options).data


def scores(data):
    return {sample.id: sample.score for sample in data.samples}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_means_histograms_and_no_rater_id(layout, faces, capfd):
    rows, options = LAYOUTS[layout]
    data = read(faces, rows, **options)
    assert scores(data) == MEANS
    assert (data.ratings.n_raters, data.scale.ratings) == (3, (1, 2, 3, 4, 5))
    assert data.samples[0].histogram == pytest.approx((2 / 3, 1 / 3, 0, 0, 0))
    result = tiny(
        dataset="folder", data_dir=faces, head="ldl", protocol="8:2", set=settings(options)
    )
    shown = capfd.readouterr().err + cli("verify", result.folder, "--data-dir", faces).output
    files = b"".join(path.read_bytes() for path in result.folder.rglob("*") if path.is_file())
    for rater in RATERS:
        assert rater.lower() not in shown.lower()
        assert rater.encode() not in files


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gap_is_no_rating_and_a_bad_rating_stops_the_run(layout, faces):
    rows, options = LAYOUTS[layout]
    column = 2 if layout == "ratings" else 1
    without = MEANS | {"001.png": 1.5}
    for gap in ("", "NA"):
        assert scores(read(faces, changed(rows, 1, column, gap), **options)) == without
    for cell, reason in (("good", "is not a number"), (-999, "is far outside"), (35, "is far")):
        with pytest.raises(UserError, match=rf"row 2: 001.png: the rating '?{cell}'? {reason}"):
            read(faces, changed(rows, 1, column, cell), **options)
    assert scores(read(faces, changed(rows, 1, column, 35), skip_bad=True, **options)) == without
    allowed = read(faces, changed(rows, 1, column, 36), score_range="0,40", **options)
    assert scores(allowed)["001.png"] == 13


@pytest.mark.parametrize(
    ("rows", "message", "remedy"),
    [
        ([row[1:] for row in LONG], "dataset.layout=ratings", {"layout": "ratings"}),
        (changed(LONG, 0, 0, "who"), "dataset.rater_column=who", {"rater_column": "who"}),
        (WIDE, "dataset.rating_columns", {"rating_columns": "*"}),
        (BY_RATER, "dataset.layout=raters", {"layout": "raters"}),
        (
            [["image", "rating", "rating 2", "rating.3"], *WIDE[1:]],
            r"dataset.rating_columns=rating\*",
            {"rating_columns": "rating*"},
        ),
        (LONG[1:], "dataset.columns", {"columns": "rater,image,rating"}),
        (
            with_column(LONG + [[*row[:2], 5] for row in LONG[1:]], "trait", lambda n: n // 60),
            "dataset.where=trait=VALUE",
            {"where": "trait=0"},
        ),
    ],
)
def test_a_layout_is_never_guessed(rows, message, remedy, faces):
    with pytest.raises(UserError, match=message) as raised:
        read(faces, rows)
    assert len(str(raised.value)) < 1200
    assert not any(rater in str(raised.value) for rater in RATERS)
    assert scores(read(faces, rows, **remedy)) == MEANS


def test_summaries_and_survey_headings_are_not_ratings(faces):
    wide = with_column(with_column(WIDE, "Mean", lambda n: 5), "age", lambda n: 20 + n)
    data = read(faces, wide, rating_columns="*")
    assert (scores(data), data.reading.ignored) == (MEANS, ["Mean", "age"])
    header, *rows = BY_RATER
    survey = [header, ["Who?", *["How attractive?"] * 20], *changed(rows, 0, 0, "Max")]
    survey += [["Average rating", *[5] * 20], ["Max", *[5] * 20]]
    assert scores(read(faces, survey, layout="raters")) == MEANS


def test_a_column_for_each_image_with_ids_from_r(faces):
    rows = [["judge_age", *(f"X{name[:3]}" for name in NAMES)], *BY_RATER[1:]]
    data = read(faces, rows, layout="raters")
    assert (scores(data), data.reading.ignored) == (MEANS, ["judge_age"])
    (faces / "007.png").unlink()
    with pytest.raises(UserError, match="column 8: X007: there is no such image"):
        read(faces, rows, layout="raters")


def test_facts_about_raters_are_not_taken_for_facts_about_images(faces):
    rows = with_column(LONG, "gender", lambda n: "fm"[n // 40])
    rows = with_column(rows, "ethnicity", lambda n: "ab"[n % 2])
    data = read(faces, rows)
    assert (data.samples[0].subgroups, data.reading.ignored) == ({"ethnicity": "a"}, ["gender"])
    with pytest.raises(UserError, match=r"row 22: 001\.png: its rows disagree on the ethnicity"):
        read(faces, changed(rows, 21, 4, "b"))


def test_two_spellings_of_an_image_share_their_ratings(faces):
    data = read(faces, changed(changed(LONG, 1, 1, "001"), 2, 0, "w7xq"))
    assert (scores(data), data.ratings.n_raters) == (MEANS, 3)


def test_a_sliders_histogram_keeps_the_mean(faces):
    rows = [LONG[0], *([rater, name, 17.5 * rating] for rater, name, rating in LONG[1:])]
    data = read(faces, rows, score_range="0,100")
    assert data.scale.ratings == tuple(range(0, 101, 10))
    for sample in data.samples:
        assert np.dot(sample.histogram, data.scale.ratings) == pytest.approx(sample.score)


def test_a_rating_that_only_a_test_image_has_makes_no_bin(faces):
    rows = with_column(changed(LONG, 1, 2, 7), "split", lambda n: "train" if n % 5 else "test")
    found = loaded(write(faces / "labels.csv", rows))
    (split,) = make_splits(found, "official").splits
    part = training_part(split, found.data.scale, "regression")
    assert part.scale.ratings == (1, 2, 3, 4, 5)
    assert len(part.samples[0].histogram) == 5


def test_data_check_and_a_run_say_what_was_read_and_what_was_not(faces, capfd):
    rows = with_column(SCORES[:-2], "notes", lambda n: "fine")
    for rater in RATERS:
        rows = with_column(rows, rater, lambda n: 3)
    write(faces / "labels.csv", rows)
    tiny(dataset="folder", data_dir=faces, protocol="8:2")
    said = capfd.readouterr().err
    for text in (said, cli("data", "check", "--dataset=folder", "--data-dir", faces).stdout):
        assert "Columns: image = image, score = score." in text
        assert "Ignored columns: notes, column 4, column 5, column 6." in text
        assert "Images that no row lists: 2 (019.png, 020.png)." in text


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_hugging_face_metadata(suffix, tmp_path):
    for part, names in (("train", NAMES[:10]), ("validation", NAMES[10:14]), ("test", NAMES[14:])):
        path = (
            pictures(tmp_path / "hub" / part, names, NAMES.index(names[0])) / f"metadata.{suffix}"
        )
        if suffix == "csv":
            write(path, [["file_name", "score"], *([name, 1.7] for name in names)])
        elif suffix == "jsonl":
            path.write_text("\n".join(json.dumps({"file_name": n, "score": 1.7}) for n in names))
        else:
            values = pyarrow.array([1.7] * len(names), pyarrow.float32())
            pyarrow.parquet.write_table(pyarrow.table({"file_name": names, "score": values}), path)
    data = loaded(tmp_path / "hub").data
    assert scores(data) == dict.fromkeys(NAMES, 1.7)
    assert [sample.id for sample in data.samples if sample.split == "test"] == NAMES[14:]


def test_train_and_test_tables_whose_folders_reuse_names(tmp_path):
    for score, part in enumerate(("train", "test"), 1):
        pictures(tmp_path / "set" / part, NAMES[:2], 10 * score)
        write(tmp_path / "set" / f"{part}.csv", [SCORES[0], *([n, score] for n in NAMES[:2])])
    found = {s.id: (s.score, s.split) for s in loaded(tmp_path / "set").data.samples}
    assert found["train/001.png"] == (1, "train")
    assert found["test/001.png"] == (2, "test")


def test_a_folder_for_each_class(tmp_path):
    names = ["train/low/a.png", "train/high/b.png", "test/low/c.png", "test/high/d.png"]
    pictures(tmp_path / "set" / "all", [*names, "cover.png"])
    data = loaded(tmp_path / "set", class_names="low,high").data
    expected = [(0, "train"), (1, "train"), (0, "test"), (1, "test")]
    assert [(sample.label, sample.split) for sample in data.samples] == expected
    assert data.reading.unlisted == ["all/cover.png"]
    with pytest.raises(UserError, match="no label table"):
        loaded(tmp_path / "set" / "all" / "train" / "low")


def test_images_in_another_folder(faces, tmp_path):
    table = write(tmp_path / "marks" / "table.csv", SCORES)
    with pytest.raises(UserError, match=r"(?s)found in \S*marks.*dataset\.images") as raised:
        loaded(table)
    assert "skip_bad" not in str(raised.value)
    result = tiny(dataset="folder", data_dir=table, protocol="8:2", set={"dataset.images": faces})
    assert str(tmp_path) not in json.dumps(result.record)
    cli("verify", result.folder, "--data-dir", table)


def test_an_absolute_path_that_is_missing_here_does_not_take_a_namesake(faces, tmp_path):
    elsewhere = pictures(tmp_path / "elsewhere", NAMES[1:])
    with pytest.raises(UserError, match=r"row 2: 001\.png: there is no such image"):
        read(faces, [SCORES[0], *([elsewhere / name, 3] for name in NAMES)])


def test_whole_ratings_called_label_name_the_option_for_regression(faces):
    write(faces / "labels.csv", [["image", "Label"], *(row[:2] for row in WIDE[1:])])
    with pytest.raises(UserError, match=r"dataset\.score_column=Label"):
        tiny(dataset="folder", data_dir=faces)


def test_a_score_far_outside_the_others_stops_the_run(faces):
    with pytest.raises(UserError, match=r"row 3: 002\.png: the score 35 is far outside"):
        read(faces, changed(SCORES, 2, 1, 35))
    assert scores(read(faces, changed(SCORES, 2, 1, 35), score_range="1,40"))["002.png"] == 35


def test_only_a_wide_gap_makes_an_outlier():
    rng = random.Random(0)
    usual = [1, 2, 3, 4, 5] * 10
    for odd in ([35], [-999] * 40, [25, 35, 45, 99], [-9, 99]):
        assert usual_range(np.array(usual + odd)) == (1, 5)
    for values in (
        [rng.lognormvariate(0, 1) for _ in range(500)],
        [3] * 100 + [1, 2, 4, 5],
        [rng.uniform(1.5, 2) for _ in range(80)] + [rng.uniform(4, 4.5) for _ in range(20)],
    ):
        assert usual_range(np.array(values)) == (min(values), max(values))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rating_columns": "W7XQ,absent"}, "does not have 1 of the headers"),
        ({"rating_columns": "*", "layout": "raters"}, "Leave out dataset.layout"),
        ({"image_pattern": "*.png"}, "with {} in it"),
        ({"rating_columns": "*", "where": "image=none"}, "No row"),
        ({"columns": "image,score,a,b,c"}, "does not have 5 cells"),
    ],
)
def test_options_that_do_not_fit(options, message, faces):
    with pytest.raises(UserError, match=message):
        read(faces, WIDE, **options)


def test_rows_cannot_be_chosen_by_rater(faces):
    with pytest.raises(UserError, match="cannot choose raters"):
        read(faces, LONG, where="rater=W7XQ")


def test_several_tables_are_not_guessed_between(faces):
    for name in ("spring.csv", "autumn.csv"):
        write(faces / name, SCORES)
    with pytest.raises(UserError, match="several label tables"):
        loaded(faces)
    Path(faces / "autumn.csv").unlink()
    assert scores(loaded(faces).data) == MEANS


def study(n_raters=8, seed=0, low=1, high=5):
    """A row for each rating, from raters who agree about as well as real ones."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.linspace(low, high, len(NAMES)))
    given = rng.normal(truth, (high - low) / 6, (n_raters, len(NAMES))).round().clip(low, high)
    return [
        [f"r{seed}-{rater}", name, int(rating)]
        for rater, ratings in enumerate(given)
        for name, rating in zip(NAMES, ratings, strict=True)
    ]


def means(rows):
    return {name: fmean(row[2] for row in rows if row[1] == name) for name in NAMES}


@pytest.mark.parametrize(("code", "high"), [(-1, 5), (9, 5), (0, 5), (9, 7), (0, 10), (-1, 100)])
def test_a_code_for_a_skipped_rating_is_not_averaged_in(code, high, faces):
    rows = study(20, high=high)
    skipped = [[f"other{n}", name, code] for n in range(2) for name in NAMES]
    with pytest.raises(UserError, match=rf"dataset\.missing={code}\."):
        read(faces, [LONG[0], *rows, *skipped])
    assert scores(read(faces, [LONG[0], *rows, *skipped], missing=code)) == means(rows)


@pytest.mark.parametrize(("low", "high"), [(0, 5), (0, 10), (-3, 3), (1, 9), (0, 100)])
def test_the_ends_of_a_true_scale_are_no_codes(low, high, faces):
    rows = study(low=low, high=high)
    assert scores(read(faces, [LONG[0], *rows])) == means(rows)


@pytest.mark.parametrize("same_raters", [True, False])
@pytest.mark.parametrize("layout", ["ratings", "raters"])
def test_two_traits_are_told_apart_under_any_header(layout, same_raters, faces):
    first, second = study(), study(seed=1)
    if same_raters:
        second = [[a[0], *b[1:]] for a, b in zip(first, second, strict=True)]
    rows, each = [LONG[0], *first, *second], len(first)
    if layout == "raters":
        blocks = [rows[at : at + 20] for at in range(1, len(rows), 20)]
        rows, each = [BY_RATER[0], *([b[0][0], *(row[2] for row in b)] for b in blocks)], 8
    rows = with_column(rows, "what", lambda n: "ab"[n // each])
    with pytest.raises(UserError, match=r"dataset\.where=what=VALUE"):
        read(faces, rows, layout=layout)
    assert scores(read(faces, rows, layout=layout, where="what=a")) == means(first)
    assert scores(read(faces, rows, layout=layout, where="what=*")) == means(first + second)


def test_a_raters_site_and_a_trials_number_are_no_traits(faces):
    given = study(16)
    given += given[::3]
    rows = with_column([LONG[0], *given], "site", lambda n: int(given[n][0][-1]) % 2)
    assert scores(read(faces, with_column(rows, "trial", lambda n: n))) == means(given)


def test_a_finished_runs_table_is_read_as_it_was(faces):
    write(faces / "labels.csv", [*LONG, *(["other", name, -1] for name in NAMES)])
    dataset = choose_one("dataset", "folder", "small", {}).plugin
    data = dataset.load(faces, frozenset(), DataFiles(Cache.default(), of_finished_run=True))
    assert scores(data)["001.png"] == fmean([*GIVEN["001.png"], -1])


@pytest.mark.parametrize(
    ("suffixes", "value"),
    [("abc", lambda n: 900 + 37 * n), ("abc", lambda n: 1.03 + n / 7), ("123", lambda n: 3)],
)
def test_a_pattern_does_not_take_in_another_kind_of_column(suffixes, value, faces):
    rows = [["image", *(f"rating_{suffix}" for suffix in suffixes)], *WIDE[1:]]
    rows = with_column(rows, "rating_time", value)
    with pytest.raises(UserError, match=r"matches column 5 of labels\.csv"):
        read(faces, rows, rating_columns="rating*")
    assert scores(read(faces, rows, rating_columns="rating_?")) == MEANS


def test_a_row_for_each_condition_names_its_column(faces):
    rows = with_column(SCORES + [[name, 2.25] for name in NAMES], "Pose", lambda n: n // 20)
    with pytest.raises(UserError, match=r"dataset\.where=Pose=VALUE") as raised:
        read(faces, rows)
    assert "layout=ratings" not in str(raised.value)
    assert scores(read(faces, rows, where="Pose=0")) == MEANS


def test_a_table_for_each_rater(faces):
    for rater in RATERS:
        write(faces / f"{rater}.csv", [row[1:] for row in LONG if row[0] in ("rater", rater)])
    with pytest.raises(UserError, match=r"dataset\.layout=ratings"):
        loaded(faces)
    data = loaded(faces, layout="ratings").data
    assert (scores(data), data.ratings.n_raters) == (MEANS, 3)
    write(faces / "trust.csv", LONG)
    with pytest.raises(UserError, match=r"trust\.csv holds more than one rater's"):
        loaded(faces, layout="ratings")


def test_tables_that_split_the_raters_give_no_split(faces):
    write(faces / "train.csv", LONG[:41]), write(faces / "test.csv", [LONG[0], *LONG[41:]])
    data = loaded(faces).data
    assert (scores(data), {sample.split for sample in data.samples}) == (MEANS, {None})


def test_a_second_header_row_is_left_out(faces, capfd):
    for second in (["", "mean"], ["The file", "How attractive?"]):
        assert scores(read(faces, [SCORES[0], second, *SCORES[1:]])) == MEANS
        assert "row 2 has no image and no number" in capfd.readouterr().err
    with pytest.raises(UserError, match="row 2: no image is named"):
        read(faces, [SCORES[0], ["", 3], *SCORES[1:]])


def test_an_accent_may_be_stored_in_either_way(faces):
    rows = with_column(LONG, "re\u0301gion", lambda n: "cafe\u0301" if n < 20 else "caf\xe9")
    data = read(faces, rows, subgroups="r\xe9gion", where="r\xe9gion=caf\xe9")
    assert (scores(data), data.samples[0].subgroups) == (MEANS, {"r\xe9gion": "caf\xe9"})


def test_parquet_with_uuids_and_tensors(faces):
    people = [uuid.UUID(int=2**127 + n // 2) for n in range(20)]
    columns = {
        "image": NAMES,
        "score": list(MEANS.values()),
        "person": pyarrow.array([person.bytes for person in people], pyarrow.uuid()),
        "embedding": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(np.ones((20, 2, 2))),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), faces / "labels.parquet")
    data = loaded(faces).data
    assert (scores(data), [s.person for s in data.samples]) == (MEANS, list(map(str, people)))


def test_deeply_nested_json_lines(faces):
    (faces / "labels.jsonl").write_text('{"image": ' + "[" * 10**6 + "]" * 10**6 + "}")
    with pytest.raises(UserError, match="row 1 is nested too deeply"):
        loaded(faces)


def test_raters_who_repeat_their_own_taste_are_not_traits(faces):
    given = 2 * (study(1) + study(1, seed=1))
    rows = with_column([LONG[0], *given], "started", lambda n: given[n][0])
    assert scores(read(faces, rows)) == means(given)
