import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

import fbpbench
from fbpbench.api import UserError
from fbpbench.results.read import find_results, reference_folder
from records import edited, written
from support import cli, tiny

GOOD, POOR = [0.90, 0.92, 0.91, 0.93, 0.89], [0.80, 0.83, 0.81, 0.82, 0.80]
CLOSE = [0.91, 0.90, 0.91, 0.92, 0.90]
NAME = "50% of R&D_2 #1 {$~^\\} λ <b>|*x*"


@pytest.fixture
def runs():
    return written("vit", POOR), written("clip", GOOD), written("dit", CLOSE)


def table(*arguments, fails=False):
    return cli("table", *(getattr(a, "folder", a) for a in arguments), fails=fails)


def cells(*arguments):
    lines = [line for line in table(*arguments).stdout.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def sheet(*arguments):
    return list(csv.DictReader(table(*arguments, "--format=csv").stdout.splitlines()))


def test_rows_metrics_and_digits_are_as_chosen_and_the_best_is_bold(runs):
    assert cells(*runs, "--metrics=MAE,pcc", "--digits=3") == [
        ["Method", "MAE ↓", "PCC ↑"],
        ["ViT + ridge", "0.188 ± 0.013", "0.812 ± 0.013"],
        ["CLIP + ridge", "**0.090** ± 0.016", "**0.910** ± 0.016"],
        ["DiT + ridge", "0.092 ± 0.008", "0.908 ± 0.008"],
    ]
    assert cells("results", "--metrics=pcc", "--digits=2", "--no-std")[1:] == [
        ["CLIP + ridge", "**0.91**"],
        ["DiT + ridge", "**0.91**"],
        ["ViT + ridge", "0.81"],
    ]


def test_only_the_comparisons_asked_for_are_marked_and_adjusted():
    ours = [p + gain for p, gain in zip(POOR, (0.004, 0.01, 0.016, 0.007, 0.013), strict=True)]
    p = 2 * stats.t.sf(stats.ttest_rel(ours, POOR).statistic / 1.5, 4)
    assert 0.025 < p < 0.05
    base, new = written("vit", POOR), written("vit", ours, augmenter="omega")
    noisy = written("dit", [0.9, 0.7, 0.85, 0.75, 0.83])

    assert "<sup>" not in table("results").stdout
    one = "results", "--compare", new.id, base.id, "--compare", base.id, new.id
    assert cells(*one)[1][1].endswith("<sup>a+</sup>")
    assert sheet(*one)[0]["tests"] == f"against ViT + ridge: better (Holm's p = {p:.3g})"
    assert cells(base, new, "--baseline", new.id, "--metrics=mae")[1][1].endswith("<sup>a−</sup>")

    two = new, noisy, "--baseline", base
    assert f"not distinguished (Holm's p = {2 * p:.3g})" in sheet(*two)[0]["tests"]
    text = table(*two).stdout
    assert "<sup>" not in text
    assert "over 2 comparisons" in text
    assert "DiT + ridge against ViT + ridge: not distinguished" in text


def test_differences_and_p_values_are_in_every_format():
    base, new = written("vit", POOR), written("vit", GOOD, augmenter="omega")
    written("dit", CLOSE)
    p = 2 * stats.t.sf(stats.ttest_rel(GOOD, POOR).statistic / 1.5, 4)
    half = stats.t.ppf(0.975, 4) * 1.5 * stats.sem([a - b for a, b in zip(GOOD, POOR, strict=True)])
    flags = "results", "--differences", "--metrics=pcc", "--digits=3"
    header, twin, other, _ = cells(*flags)
    assert header[2:] == ["Δ PCC", "95% interval", "p"]
    assert twin[2:] == ["+0.098", f"{0.098 - half:+.3f} to {0.098 + half:+.3f}", "&lt; 0.0001"]
    assert other[2:] == ["", "", ""]
    assert "Δ is the row minus ViT + ridge." in table(*flags).stdout
    assert "& $-$0.098 " in table(*flags, "--compare", base.id, new.id, "--format=latex").stdout
    row = sheet(*flags, "--baseline", base.id)[0]
    assert (row["difference"], float(row["p_corrected"])) == ("0.098", pytest.approx(p, 1e-4))
    assert float(row["p_holm"]) > float(row["p_corrected"])


def on_trait(backbone, scores, letter, **options):
    chosen = {f"dataset.{key}": value for key, value in options.items()}
    run = written(backbone, scores, fingerprint=16 * letter, set=chosen)
    return edited(run, lambda record: record["config"]["dataset"].update(name="folder"))


def test_traits_stand_side_by_side_and_are_named():
    base = on_trait("vit", POOR, "a", score_column="trust")
    on_trait("clip", GOOD, "a", score_column="trust")
    on_trait("vit", GOOD, "b", where=["trait=warm"])
    on_trait("clip", POOR, "b", where=["trait=warm"])
    on_trait("dit", CLOSE, "b", where=["trait=warm"])
    flags = "results", "--metrics=pcc", "--no-std", "--baseline", base.id
    assert cells(*flags) == [
        ["Method", "folder (trust): PCC ↑", "folder (warm): PCC ↑"],
        ["CLIP + ridge", "**0.9100**<sup>a+</sup>", "0.8120<sup>a−</sup>"],
        ["ViT + ridge", "0.8120", "**0.9100**"],
        ["DiT + ridge", "–", "0.9080"],
    ]
    assert "over 3 comparisons" in table(*flags).stdout
    assert r"\multicolumn{1}{c}{folder (warm)} \\" in table(*flags, "--format=latex").stdout
    assert [row["folder (trust): pcc_mean"] for row in sheet(*flags)] == ["0.9100", "0.8120", ""]
    cli("leaderboard")
    assert "[folder (warm): regression, 5fold]" in Path("results/README.md").read_text("utf-8")


def test_a_test_on_another_dataset_has_its_own_columns():
    shipped = find_results([reference_folder()])[0]
    evaluation = next(run for run in shipped if run.origin == "cross-dataset")
    source = next(run for run in shipped if run.id == evaluation.sources[0]["id"])
    header, trained, tested = cells(evaluation, source, "--metrics=pcc", "--no-std")
    assert header[1:] == [f"{run.table[0]}: PCC ↑" for run in (source, evaluation)]
    assert {trained[1], trained[2], tested[1], tested[2]} == {
        "–",
        *(f"{run.metrics['pcc']['mean']:.4f}" for run in (source, evaluation)),
    }


def test_two_sets_of_outside_predictions_share_a_line_only_by_name():
    runs = [
        written(f"net{n}", GOOD, fingerprint=16 * letter, label=label)
        for n, (letter, label) in enumerate([("a", "Ours"), ("b", "Theirs"), ("b", "Ours")])
    ]
    for run in runs:
        run.config.update(origin="imported", backbone={"name": "imported"})
    rows = csv.DictReader(fbpbench.table(runs, format="csv").splitlines())
    assert [row["run"] for row in rows] == [f"{runs[0].id}; {runs[2].id}", runs[1].id]


def test_an_ablation_has_a_column_for_each_option_that_differs():
    runs = [
        written("dit", scores, set={"backbone.grid": grid, "head.size": size, "train.lr": 0.1})
        for scores, grid, size in ((POOR, 1, 8), (CLOSE, 4, 8), (GOOD, 4, 16))
    ]
    assert [row[:3] for row in cells(*runs)] == [
        ["Method", "grid", "size"],
        ["DiT + ridge", "1", "8"],
        ["DiT + ridge", "4", "8"],
        ["DiT + ridge", "4", "16"],
    ]
    assert "Every measured row: preset small, train.lr=0.1.\n" in table(*runs).stdout
    plain = table(*runs, "--no-ablation").stdout
    assert "DiT + ridge (grid 4, size 16): backbone.grid=4, head.size=16." in plain


def test_a_preset_that_differs_has_a_column_and_other_images_are_marked(runs):
    runs[0].config["preset"], runs[0].record["data"]["images"] = "paper", "other"
    text = fbpbench.table(runs, runs[1], format="markdown")
    assert re.search(r"ViT \+ ridge \(other images\) +\| paper ", text)
    assert "no test: the runs were made on different images" in text


def test_an_imported_row_keeps_its_mark_and_an_ensemble_names_its_runs(runs):
    outside, both, small = runs[0], runs[1], written("dit", POOR, set={"backbone.grid": 2})
    outside.config["origin"], both.config["origin"] = "imported", "ensemble"
    both.record["sources"] = [run.record | {"imported": False} for run in (runs[2], small)]
    text = fbpbench.table([outside, both], format="markdown", rename={outside.id: "Ours"})
    assert "| Ours (imported) " in text
    assert "did not guard their training" in text
    assert "the mean of (dit + ridge; small) and (dit + ridge; small, backbone.grid=2)." in text
    assert "Every measured row" not in text


def test_one_split_gives_a_mark_and_says_what_the_test_leaves_out():
    options = {
        "protocol": "official",
        "seeds": 2,
        "set": {"dataset.n_samples": 600, "backbone.size": 8},
    }
    ridge, constant = tiny(**options), tiny(head="constant", **options)
    text = table(ridge.folder, "--baseline", constant.folder, "--metrics=mae").stdout
    assert f"**{ridge.metrics['mae']['mean']:.4f}** ± 0.0000<sup>a+</sup>" in text
    assert "jackknife" in text
    caveat = "the luck of its training is not covered"
    assert caveat not in text
    del ridge.record["splits"][1:]
    ridge.record["config"]["seeds"] = 1
    assert caveat in fbpbench.table([ridge, constant], constant, format="markdown", metrics=["mae"])


def test_published_rows_keep_their_digits_and_are_never_bold(runs):
    rows = {row[0]: row[1:] for row in cells(*runs, "--published", "--digits=6", "--no-std")}
    assert rows["LMOL"] == ["0.9565", "–", "0.1552", "0.2032"]
    assert rows["CLIP + ridge"][0] == "**0.910000**"
    runs[0].record["data"]["split_source"] = "generated"
    caveat = "the measured rows are not"
    assert caveat in fbpbench.table(runs[0], format="csv", published=True)
    assert caveat not in fbpbench.table(runs[1], format="csv", published=True)
    one_split = written("vit", GOOD, folds=False, fingerprint="f" * 16)
    outcome = table(one_split, "--published")
    assert "LMOL" not in outcome.stdout
    assert "No published figure" in outcome.stderr


def test_a_figure_that_a_built_in_method_reports_is_read_from_the_method(runs):
    rows = {row[0]: row[1:] for row in cells(*runs, "--published")}
    assert rows["Diff-FBP"] == ["0.9220", "–", "0.2110", "–"]
    code = "import fbpbench; print(fbpbench.table('results', format='csv', published=True))"
    off = os.environ | {"FBPBENCH_DISABLE": "fbpbench_methods"}
    text = subprocess.check_output([sys.executable, "-c", code], env=off, text=True)
    assert "\nLMOL," in text
    assert "\nDiff-FBP," not in text


def test_figures_published_in_per_cent_are_put_on_our_scale():
    rows = {row["method"]: row for row in sheet("reference:fbp-gan-ro", "--published")}
    assert rows["FBP-GAN-MB (ER 50)"]["accuracy_mean"] == "0.7732"


def test_the_bibtex_has_what_is_cited_and_keeps_the_users_edits(runs):
    bib = Path("refs.bib")
    table(*runs, "--bibtex", bib)
    completed = bib.read_text("utf-8").replace("  year =", "  pages = {Mine},\n  year =")
    bib.write_text(completed, "utf-8")
    tex = table(*runs, "--published", "--format=latex", "--bibtex", bib).stdout
    cited = {key for keys in re.findall(r"\\cite\{(.*?)\}", tex) for key in keys.split(",")}
    assert sorted(re.findall(r"@misc\{(.*),", bib.read_text("utf-8"))) == sorted(cited)
    assert "Mine" in completed
    assert "title = {{SCUT-FBP5500}: A Diverse Benchmark Dataset" in completed
    assert bib.read_text("utf-8").startswith(completed)
    assert "\\cite" not in table(*runs, "--published", "--format=latex").stdout


@pytest.mark.parametrize("name", ["main.tex", "main.md", "main.csv"])
def test_out_replaces_only_a_table_of_its_own_kind(runs, name):
    table(runs[0], "--out", name)
    table(runs[1], "--out", name)
    ours = Path(name).read_bytes()
    assert b"CLIP" in ours
    other = "latex" if name == "main.md" else "markdown"
    assert "another --out" in table(*runs, "--out", name, "--format", other, fails=True).stderr
    assert Path(name).read_bytes() == ours

    Path(name).write_text("My paper")
    table(*runs, "--out", name, "--bibtex=refs.bib", fails=True)
    table(*runs, "--out=new.tex", "--bibtex", name, fails=True)
    assert Path(name).read_text() == "My paper"
    assert sorted(path.name for path in Path().iterdir()) == [name, "results"]


def test_a_name_and_a_caption_stay_text(runs):
    flags = runs[0], "--rename", runs[0].id, NAME, "--caption=# 1_a"
    assert cells(*flags)[1][0] == r"50% of R&amp;D\_2 #1 {\$\~^\\} λ &lt;b&gt;\|\*x\*"
    assert "\n\\# 1\\_a\n" in table(*flags).stdout
    tex = table(*flags, "--format=latex", "--label=tab:a_1").stdout
    assert r"50\% of R\&D\_2 \#1 \{\$\textasciitilde{}" in tex
    assert r"\caption{\# 1\_a}\label{tab:a_1}" in tex
    assert sheet(runs[0], "--rename", runs[0].id, "=1+1")[0]["method"] == "'=1+1"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="TeX is not installed")
def test_the_latex_compiles(runs):
    ours = written("vit", GOOD, augmenter="omega", label=NAME, set={"head.max_depth": "5%"})
    flags = "--published", "--ablation", "--label=tab:a_1", "--bibtex=refs.bib", "--caption", NAME
    other = on_trait("vit", CLOSE, "a", score_column=NAME)
    table(ours, *runs, other, "--baseline", runs[0], "--differences", *flags, "--out=main.tex")
    board = Path(cli("leaderboard", "--format=latex").stdout.split()[-1]).as_posix()
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        rf"\input{{main}}\input{{{board}}}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    outcome = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert outcome.returncode == 0, outcome.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--metrics=pc"], "Did you mean 'pcc'"),
        (["--digits=9"], "from 1 to 7"),
        (["--label=a}b"], "only letters"),
        (["--baseline=nobody"], "--baseline nobody is not"),
        (["--baseline=twin"], "fits several runs"),
        (["--compare", "vit_none_0123", "vit_none_0123"], "needs two runs"),
        (["--out=a", "--bibtex=a"], "two files"),
        (["--out=results"], "another --out"),
        (["elsewhere", "--compare", "vit_none_0123", "elsewhere"], "of the same dataset"),
        (["elsewhere", "--differences"], "nothing to test"),
    ],
)
def test_a_mistake_gets_one_message(flags, message):
    written("vit", GOOD, fingerprint="f" * 16).folder.rename("elsewhere")
    written("vit", GOOD, label="twin"), written("dit", POOR, label="twin")
    assert message in table("results", *flags, fails=True).stderr


def test_python_gives_a_frame_unless_a_format_is_named(runs):
    assert list(fbpbench.table(runs)["pcc_mean"]) == [0.91, 0.908, 0.812]
    assert fbpbench.table(runs, format="latex") == table(*runs, "--format=latex").stdout
    with pytest.raises(UserError, match="need a format"):
        fbpbench.table(runs, digits=2)
