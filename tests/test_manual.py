"""The manual's code runs, its links lead somewhere, and its figures are those of the results."""

import dataclasses
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import click
import pytest
import sklearn.linear_model
import torch
from jupyter_client.manager import KernelManager

import fbpbench
import figures
from fbpbench import api
from fbpbench.cli import main
from fbpbench.results.statistics.significance import paired
from fbpbench.testing import check_plugin
from support import ROOT, cli, pictures, tiny

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


@pytest.fixture
def kernel(monkeypatch, tmp_path):
    """A function that runs a cell in a real Jupyter kernel, and returns what the cell shows."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    manager = KernelManager(ip="127.0.0.1")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def run(cell):
        shown = {}
        reply = client.execute_interactive(
            cell,
            timeout=300,
            output_hook=lambda sent: shown.update(sent["content"].get("data", {})),
        )
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        return shown

    try:
        client.wait_for_ready(timeout=120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_python_guide_runs_in_jupyter_and_an_edited_head_gives_a_new_result(kernel):
    cells = code_blocks("python.md", "python")
    for cell in cells:
        kernel(cell)
    assert "<table>" in kernel("huber")["text/html"]

    def outcome(cell):
        kernel(cell)
        return kernel("huber.metrics, huber.record['finished']")["text/plain"]

    (head,) = (cell for cell in cells if "class HuberHead" in cell)
    first = outcome("")
    assert outcome(f"# A comment\n{head}") == first
    edited = outcome(head.replace("huber_loss", "l1_loss"))
    assert edited.partition("}},")[0] != first.partition("}},")[0]
    assert outcome(head) == first


def follow(page, site, *files):
    """Runs a tutorial's commands. Its blocks of Python go into these files of its package."""
    for block in code_blocks(page, "sh"):
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "fbpbench":
                cli(*(next(Path().glob(word)) if "*" in word else word for word in arguments))
                continue
            # In place of the editable install, which would outlast the test.
            for file, source in zip(files, code_blocks(page, "python"), strict=True):
                Path(arguments[-1], file).write_text(source)
            options = "--no-deps", "--no-build-isolation", "--no-index", "--quiet"
            pip = sys.executable, "-m", "pip", "install", *options, "--target", site.folder
            subprocess.run([*pip, arguments[-1]], check=True)
            importlib.invalidate_caches()


def test_the_tutorial_of_a_method_with_two_branches(site):
    pictures(Path("PHOTOS"), ["a.png"])
    files = (f"fbpbench_duet/{name}.py" for name in ("backbone", "head", "__init__"))
    follow("method-tutorial.md", site, *files)
    (row,) = fbpbench.table().dropna(subset="control").itertuples()
    assert "duet" in row.method
    assert row.pcc_mean > 0.3
    assert {"squared", "ranking"} < set(fbpbench.load(Path("results", row.run)).splits[0]["curve"])
    assert any(Path("figure").rglob("*.png"))
    assert any(Path("release").glob("*.onnx"))


def test_the_method_that_the_tutorial_had_for_version_0_2_runs_unchanged(site):
    for file in (ROOT / "tests/fixtures/api1").glob("*/*.py"):
        site.write(f"fbpbench_margin/{file.name}", file.read_text("utf-8"))
    info = "fbpbench_margin-1.dist-info"
    site.write(f"{info}/METADATA", "Metadata-Version: 2.1\nName: fbpbench-margin\nVersion: 1\n")
    site.write(f"{info}/entry_points.txt", "[fbpbench]\nmargin = fbpbench_margin\n")
    result = fbpbench.run(method="margin-net", protocol="official", seeds=1, twin=False)
    assert result.metrics["pcc"]["mean"] > 0.3
    assert {"squared", "ranking"} < set(result.splits[0]["curve"])


def test_the_tutorial(site):
    follow("plugin-tutorial.md", site, "fbpbench_edges/backbone.py")
    table = fbpbench.table(baseline="floor")
    assert table["baseline_p_corrected"].notna().sum() == 2
    assert table["pcc_mean"].min() > 0.8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_references_augmenter_and_fitted_head_run():
    names = {"api": api, "torch": torch, "sklearn": sklearn, "dataclasses": dataclasses}
    names["dataclass"] = dataclasses.dataclass
    for block in code_blocks("plugin-api.md", "python"):
        if re.search("class (Mirror|LassoHead|Blend)", block):
            exec(block, names)
    result = tiny(augmenter=names["Mirror"](), head=names["LassoHead"](), protocol="8:2")
    assert result.splits[0]["n_synthetic"] > 40
    assert result.metrics["pcc"]["mean"] > 0.5
    check_plugin("augmenter", names["Blend"]())


def commands(page):
    """The arguments of each `fbpbench` command in a page's blocks of shell."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text("utf-8"))
    for line in "".join(blocks).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|/|-m )fbpbench (.*)", line):
            yield shlex.split(found[1], comments=True)


def test_every_command_that_the_manual_shows_has_its_options():
    shown = [arguments for page in PAGES for arguments in commands(page)]
    assert len(shown) > 50
    for arguments in shown:
        command, words = main, list(arguments)
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, arguments
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, arguments


def test_a_rating_study_needs_only_its_own_page():
    """`pixels` stands in for the page's `clip`, which is a download."""
    page = ROOT / "docs/rating-study.md"
    table, scores = code_blocks(page.name, "csv")
    names = [f"{n}.png" for n in range(60)]
    pictures(Path("my-study"), names)
    pictures(Path(), ["photo.jpg", "more-photos/other.jpg"], first_seed=100)
    rows = [
        f"r{rater},{name},{1 + n % 4 + (n + rater) % 3 // 2},p{n},{('female', 'male')[n % 2]}"
        for n, name in enumerate(names)
        for rater in range(4)
    ]
    Path("my-study/ratings.csv").write_text("\n".join([table.splitlines()[0], *rows]))
    for arguments in commands(page):
        run = next(Path("results").glob("folder_*"), None)
        cli(*({"clip": "pixels", "RUN": run}.get(word, word) for word in arguments))
    header, *scored = Path("scores.csv").read_text().splitlines()
    assert header == scores.splitlines()[0]
    assert [1 <= float(line.split(",")[1]) <= 5 for line in scored] == [True, True]
    assert (run / "report.html").exists()


@pytest.mark.parametrize("page", figures.PAGES, ids=lambda page: page.name)
def test_the_figures_are_those_of_the_results(page):
    assert page.read_text("utf-8") == figures.filled(page), "Run `python tests/figures.py`."


def test_the_results_bear_out_what_the_manual_says_of_them():
    assert {pair.verdict for pair in figures.against_controls()} <= {"worse", "not distinguished"}
    assert "better" not in {pair.verdict for pair in figures.against_twins()}
    classified = [p.test for p in figures.against_twins() if p.test.metric == "accuracy"]
    assert min(test.p_corrected for test in classified) >= 0.05
    baseline = figures.named("scut-resnet18", preset="paper")
    assert figures.mean(baseline) >= figures.own_paper(baseline)["pcc"]
    paper = figures.own_paper(figures.ro("omega"))["accuracy"]
    assert min(figures.mean(figures.ro(name)) for name in ("omega", "none")) > paper
    repeated, _, adjusted = figures.ro_controls().values()
    for metric in ("macro_f1", "balanced_accuracy"):
        assert figures.mean(repeated, metric) >= figures.mean(figures.ro("omega"), metric)
        assert figures.mean(adjusted, metric) > figures.mean(figures.ro("none"), metric)
    assert figures.mean(adjusted) < figures.mean(figures.ro("none"))
    for blocks, ahead in ((0, True), (6, False)):
        test = paired(figures.long_dit(), figures.vit_under_blend(blocks), "pcc")
        assert (test.difference > 0, test.p_corrected < 0.05) == (ahead, False)
    chosen = [(figures.winner(name), figures.tuned(name).sources) for name in figures.CHOSEN_BY]
    chosen.append((figures.named("clip-views"), figures.tuned("clip-all").sources[:2]))
    for recipe, cells in chosen:
        kinds, scores = ("backbone", "head"), [fmean(cell["validation"]) for cell in cells]
        (own,) = (c for c in cells if all(c["config"][k] == recipe.config[k] for k in kinds))
        behind = max(scores) - fmean(own["validation"])
        overtaken = recipe.config["method"] in ("clip-siglip", "clip-large")
        assert 0 < behind < 0.0001 if overtaken else behind == 0
