import csv
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fbpbench.results.read import find_results
from fbpbench.results.result import Result
from records import edited, written
from support import ROOT, cli, cli_json

GOOD, POOR = [0.90, 0.92, 0.91, 0.93, 0.89], [0.80, 0.83, 0.81, 0.82, 0.80]
CLOSE = [0.91, 0.90, 0.91, 0.92, 0.90]
FORMATS = ("markdown", "latex", "csv")


def page(suffix="md"):
    (path,) = Path("results").glob(f"scut*.{suffix}")
    return path.read_text(encoding="utf-8")


def rows(section):
    lines = page().split(f"## {section}\n")[1].split("\n\n")[0].strip().splitlines()
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, cells, strict=True)) for cells in body]


def snapshot():
    return {path: path.read_bytes() for path in Path("results").iterdir() if path.is_file()}


def test_a_page():
    written("vit", GOOD, augmenter="omega"), written("vit", POOR), written("clip", CLOSE)
    cli("leaderboard")
    assert [(r["Method"], r["PCC"]) for r in rows("Results")] == [
        ("ViT + omega + ridge", "0.9100 ± 0.0158"),
        ("CLIP + ridge", "0.9080 ± 0.0084"),
        ("ViT + ridge", "0.8120 ± 0.0130"),
    ]
    (twin,) = rows("Planned comparisons")
    assert (twin["Against"], twin["PCC difference"], twin["Verdict"]) == (
        "#3 (no augmenter)",
        "+0.0980",
        "better",
    )
    assert [row["Remark"] for row in rows("Against the best row")] == [
        "not distinguished from the best",
        "",
    ]
    details = rows("Details")[0]
    assert (details["ER"], details["EP"], details["Parameters"]) == ("10.0%", "118.0%", "11.2 M")
    assert details["Worst subgroup: MAE"] == "gender male (n = 200): 0.3000"
    assert {"LMOL", "Diff-FBP"} < {
        row["Method"] for row in rows("Published: the official five folds")
    }
    assert "Nadeau" in page()
    assert len(ElementTree.fromstring(page("svg")).findall("{*}circle")) == 3


def test_a_baseline_joins_the_family_that_holm_adjusts():
    base, _, _ = (
        written("vit", POOR),
        written("vit", GOOD, augmenter="omega"),
        written("clip", CLOSE),
    )
    cli("leaderboard", "--format=csv", "--baseline", base.folder)
    twin, other, _ = csv.DictReader(page("csv").splitlines())
    assert other["baseline"] == twin["twin"] == base.id
    assert float(twin["twin_p_holm"]) == pytest.approx(2 * float(twin["twin_p_corrected"]), 1e-5)
    assert "not the folder, id or name" in cli("leaderboard", "--baseline=none", fails=True).stderr


def test_one_small_split_marks_no_win():
    written("vit", GOOD, augmenter="omega", folds=False), written("vit", POOR, folds=False)
    cli("leaderboard")
    (twin,) = rows("Planned comparisons")
    assert (twin["p"], twin["Corrected p"]) == ("&lt; 0.0001", "")
    assert twin["Verdict"] == "no verdict: the test part is too small for 20 blocks of 10 images"


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["stamp"].update({"own head": "new"}),
        lambda record: record.update(numerics=record["numerics"] + 1),
        lambda record: record["splits"][0].update(hardware={"device": "cpu", "precision": "bf16"}),
    ],
    ids=["head", "training loop", "hardware"],
)
def test_a_twin_made_with_other_code_or_hardware_is_no_twin(change):
    written("vit", GOOD, augmenter="omega"), edited(written("vit", POOR), change)
    cli("leaderboard")
    assert "no run without the augmenter" in rows("Planned comparisons")[0]["Verdict"]


def test_a_run_on_other_images_is_marked_and_gets_no_verdict():
    odd = edited(written("clip", GOOD), lambda record: record["data"].update(images="other"))
    base, _ = written("vit", POOR), written("dit", CLOSE)
    cli("leaderboard", "--baseline", base.id)
    assert {row["Row"]: row["Verdict"] for row in rows("Planned comparisons")} == {
        "#1 CLIP + ridge (other images)": "no test: the runs were made on different images with "
        "the same names",
        "#2 DiT + ridge": "better",
    }
    record = cli_json("compare", odd.folder, base.folder)
    assert record["winner"] is record["p"] is None
    assert "different images" in record["verdict"]


def test_only_an_official_split_is_called_official():
    edited(written("vit", GOOD), lambda record: record["data"].update(split_source="listed"))
    cli("leaderboard")
    assert "500 images, a split that came with this copy of the data" in page()


@pytest.mark.parametrize("form", FORMATS)
def test_a_table_made_from_other_results_is_neither_deleted_nor_replaced(form):
    def write(*folders, fails=False):
        roots = (f"--results={folder}" for folder in folders)
        return cli("leaderboard", "--out=paper", "--format", form, *roots, fails=fails)

    for folder, name, fingerprint in (("a", "vit", "a"), ("b", "vit", "b"), ("c", "clip", "a")):
        written(name, GOOD, fingerprint=16 * fingerprint).folder.parent.rename(folder)
    write("a")
    first = {path: path.read_bytes() for path in Path("paper").glob("scut*")}
    write("b")
    assert "was made from other results" in write("c", fails=True).stderr
    assert first == {path: path.read_bytes() for path in first}
    write("a", "c")
    assert all(b"CLIP" in path.read_bytes() for path in first)


def test_other_fingerprints_never_share_a_table():
    a, b = written("vit", GOOD), written("vit", POOR, fingerprint="f" * 16)
    cli("leaderboard")
    assert len(list(Path("results").glob("scut*.md"))) == 2
    assert Path("results/README.md").read_text(encoding="utf-8").count("](scut") == 2
    assert "splits differ" in cli("compare", a.folder, b.folder, fails=True).stderr


@pytest.mark.parametrize(
    ("a", "b", "statement"),
    [
        ([0.9], [0.8], "one seed"),
        ([0.9] * 3, [0.8] * 3, "do not vary"),
        ([None] * 3, [None] * 3, "undefined"),
    ],
)
def test_awkward_runs_get_a_plain_statement(a, b, statement):
    runs = written("vit", a, augmenter="omega", folds=False), written("vit", b, folds=False)
    texts = [cli("compare", *(run.folder for run in runs)).stdout]
    for form, suffix in zip(FORMATS, ("md", "tex", "csv"), strict=True):
        cli("leaderboard", "--format", form)
        texts.append(page(suffix))
    for text in texts:
        assert statement in text
        assert not {"nan", "inf", "none"} & set(text.lower().replace(",", " ").split())
    assert cli_json("compare", *(run.folder for run in runs))["p"] is None


@pytest.mark.parametrize("form", [*FORMATS, "html"])
def test_check_fails_exactly_when_the_files_are_stale(form):
    written("vit", GOOD)
    check = "leaderboard", "--format", form, "--check"
    cli(*check, fails=True)
    assert not snapshot()
    cli(*check[:-1])
    first = snapshot()
    cli(*check[:-1])
    assert snapshot() == first
    cli(*check)
    other = written("vit", POOR, fingerprint="f" * 16)
    cli(*check, fails=True)
    cli(*check[:-1])
    (other.folder / "result.json").unlink()
    cli(*check, fails=True)
    cli(*check[:-1])
    assert snapshot() == first


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "upgrade fbpbench"),
        (lambda text: text.replace('"mean": 0.812', '"mean": 0.99'), "not the mean"),
        (lambda text: text.replace('"fold": 5', '"fold": 4'), "missing or repeated"),
        (lambda text: text.replace('"pcc": 0.83', '"pcc": NaN'), "finite"),
        (lambda text: text.replace('"n": 40, ', ""), "is damaged"),
    ],
)
def test_a_damaged_result_is_named_and_no_table_changes(damage, message):
    written("vit", GOOD)
    cli("leaderboard")
    before, path = snapshot(), written("clip", POOR).folder / "result.json"
    path.write_text(damage(path.read_text()))
    outcome = cli("leaderboard", fails=True)
    assert str(path) in outcome.stderr
    assert message in outcome.stderr
    assert snapshot() == before


def test_the_users_own_readme_is_not_overwritten():
    written("vit", GOOD)
    Path("results/README.md").write_text("My notes")
    assert "--out" in cli("leaderboard", fails=True).stderr
    assert list(snapshot().values()) == [b"My notes"]


def test_a_name_stays_text():
    name = "=a|b <script>_5%\n[x](y) \\hline"
    written("vit", GOOD, label=name)
    for form in FORMATS:
        cli("leaderboard", "--format", form)
    assert r"| =a\|b &lt;script&gt;\_5% \[x\](y) \\hline |" in page()
    assert (
        r"=a\textbar{}b \textless{}script\textgreater{}\_5\% {[}x](y) \textbackslash{}hline"
        in page("tex")
    )
    assert page("tex").count("\\toprule") == page("tex").count("\\bottomrule") > 0
    assert next(csv.DictReader(page("csv").splitlines(True)))["method"] == f"'{name}: vit + ridge"
    assert "=a|b <script>_5%" in "".join(ElementTree.fromstring(page("svg")).itertext())


def test_it_needs_no_torch():
    written("vit", GOOD)
    code = "import sys, fbpbench.cli; fbpbench.cli.main(standalone_mode=False)\n"
    code += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "leaderboard"], check=True, capture_output=True)
    assert "ViT + ridge" in page()


def test_the_projects_results_are_of_real_data_and_hold_no_labels():
    finished, unfinished = find_results([ROOT / "leaderboards" / "results"])
    assert finished
    assert not unfinished
    for run in finished:
        assert not run.record["data"]["synthetic"]
        assert (
            (run.folder / "predictions.csv")
            .read_text("utf-8")
            .startswith("seed,fold,image,prediction\n")
        )


def test_the_ceiling_of_any_row_is_shown_beside_the_best():
    written("vit", GOOD)
    rated = written("clip", POOR)
    raters = dict.fromkeys(("n_raters", "icc", "icc_mean", "split_half"))
    rated.record["data"]["raters"] = raters | {"n_ratings": 900, "ceiling": 0.9371}
    (rated.folder / "result.json").write_text(json.dumps(rated.record))
    cli("leaderboard")
    assert "caps PCC at about 0.937." in page()
    assert "| 0.937 " in Path("results/README.md").read_text(encoding="utf-8")


def test_a_page_leads_with_the_answer_and_has_each_verdict_beside_its_row():
    written("vit", GOOD, augmenter="omega"), written("vit", POOR), written("clip", CLOSE)
    cli("leaderboard")
    best, published = page().split("\n\n")[2].splitlines()
    assert best == (
        "- Best row: PCC 0.9100 ± 0.0158, by ViT + omega + ridge (preset small). "
        "The tests do not distinguish it from #2."
    )
    assert published.startswith("- Best published: PCC 0.9565, by LMOL.")
    assert [row["Verdict"] for row in rows("Results")] == ["better than #3 (no augmenter)", "", ""]
    assert "| 0.9565 (LMOL) " in Path("results/README.md").read_text("utf-8")


def test_an_outdated_row_is_marked_and_counted():
    written("vit", GOOD), edited(written("clip", POOR), lambda record: record.pop("numerics"))
    cli("leaderboard")
    assert [row["#"] for row in rows("Results")] == ["1", "2 †"]
    assert "† marks a row for which today's code may give other numbers." in page()
    assert "other numbers: 1 of 2." in cli("leaderboard", "--check").stderr
    assert cli("table", "results").stdout.count("<sup>†</sup>") == 1


def test_a_row_shows_its_command_and_its_time_if_it_has_them(monkeypatch):
    ours = written("vit", GOOD)
    edited(written("clip", POOR), lambda record: record.update(seconds=12.0))
    cost = {"seconds": 300, "stages": {"features": 290, "head": 10}, "hardware": "2 cores"}
    for name, value in (("cost", cost), ("command", "fbpbench run --name 'a\n```<b>'")):
        own = property(lambda run, value=value: value if run.id == ours.id else None)
        monkeypatch.setattr(Result, name, own, raising=False)
    cli("leaderboard")
    assert [row["Time"] for row in rows("Results")] == ["5 min", ""]
    (row,) = rows("Time from an empty cache")
    assert (row["Stages"], row["Hardware"]) == ("features 4.83 min, head 10 s", "2 cores")
    assert page().endswith("\n\n    # 1. ViT + ridge\n    fbpbench run --name 'a\n    ```<b>'\n")


def test_one_split_whose_blocks_differ_is_not_said_only_to_lack_seeds():
    for name, score in (("vit", 0.9), ("clip", 0.8)):
        blocks = {"deal": name, "left_out": {"pcc": [score + n / 1000 for n in range(20)]}}
        edited(
            written(name, [score], folds=False), lambda record, b=blocks: record.update(blocks=b)
        )
    cli("leaderboard")
    assert "disagree on which images" in rows("Against the best row")[0]["Remark"]
