import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import fbpbench
from fbpbench.leaderboard.boards import boards
from fbpbench.leaderboard.formats import site
from fbpbench.leaderboard.formats.figures import cost_plots
from records import result, written
from support import cli

GOOD, POOR = [0.90, 0.92, 0.91, 0.93, 0.89], [0.80, 0.85, 0.81, 0.80, 0.80]
CLOSE = [0.91, 0.90, 0.91, 0.92, 0.90]
NAME = "</script><img src=x onerror=\"document.title='ran'\">" + 60 * "w"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)

# Chromium's window cannot be as narrow as a phone, so the site is put in a frame that is.
DRIVER = """<!doctype html><meta charset="utf-8"><pre></pre><script>
const seen = {errors: []};
const shown = element => element.getBoundingClientRect().width > 0;
function drive(frame) {
  const page = frame.contentDocument, board = page.querySelector("section:not([hidden])");
  frame.contentWindow.onerror = message => seen.errors.push(message);
  const all = selector => [...board.querySelectorAll(selector)].filter(shown);
  const ranks = selector => all(selector).map(element => +element.dataset.rank);
  const pick = rank => board.querySelector(`tr[data-rank="${rank}"] input`).click();
  const sort = column => (all(".ranking th button")[column].click(), ranks("tr[data-rank]"));
  seen.sorted = [sort(2), sort(2), sort(4), sort(0)];
  pick(3), pick(1);
  seen.tested = all("aside")[0].innerText;
  seen.widths = [page.documentElement.scrollWidth, page.documentElement.clientWidth];
  seen.scoreEnds = all(".ranking td")[2].getBoundingClientRect().right;
  pick(2), pick(3);
  seen.untested = all("aside")[0].innerText;
  const box = all("input[type=search]")[0];
  box.value = "RIDGE dit";
  box.dispatchEvent(new Event("input"));
  seen.filtered = [ranks("tr[data-rank]"), ranks("g[data-rank]")];
  seen.name = board.querySelector(".ranking b").textContent;
  seen.outside = [page.images.length, frame.contentWindow.performance.getEntriesByType("resource")];
  seen.boards = [...page.querySelectorAll("section")].map(section => section.hidden);
  document.querySelector("pre").textContent = JSON.stringify(seen);
}
</script><iframe width="375" height="700" onload="drive(this)" srcdoc="SITE"></iframe>"""


def in_chromium(page):
    Path("driver.html").write_text(DRIVER.replace("SITE", html.escape(page)), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    offline, profile = "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={Path.cwd()}/user"
    command = [CHROMIUM, *flags.split(), offline, profile, Path("driver.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom.stdout)[1]))


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_site_on_a_phone(monkeypatch):
    monkeypatch.setattr(site, "PAIRED_ROWS", 2)
    best, close, poor = (
        written("clip", GOOD, label=NAME),
        written("dit", CLOSE),
        written("vit", POOR),
    )
    written("pixels", [None] * 5), written("vit", GOOD, fingerprint="0" * 16)
    seen = in_chromium(Path(cli("leaderboard", "--format=html").stdout.strip()).read_text("utf-8"))

    assert seen["errors"] == []
    assert seen["boards"] == [True, False]
    assert seen["sorted"] == [[1, 2, 3, 4], [3, 2, 1, 4], [1, 2, 3, 4], [1, 2, 3, 4]]
    assert seen["filtered"] == [[2], [2]]
    p = fbpbench.compare(best, poor).test.p_corrected
    assert f"#1 {NAME} minus #3 ViT + ridge" in seen["tested"]
    assert "difference +0.0980" in seen["tested"]
    assert f"corrected p {p:.4f}: distinguished" in seen["tested"]
    assert "not a test fixed in advance" in seen["tested"]
    assert f"{close.id} and {poor.id}" in seen["untested"]
    assert "corrected p" not in seen["untested"]
    assert (seen["name"], seen["outside"]) == (NAME, [0, []])
    assert seen["scoreEnds"] < seen["widths"][0] == seen["widths"][1] <= 375


def test_the_site_replaces_neither_a_users_page_nor_a_site_of_other_results():
    written("vit", GOOD).folder.parent.rename("earlier")
    written("clip", GOOD)
    flags, page = ("leaderboard", "--format=html", "--out=."), Path("index.html")
    page.write_text("My page")
    assert "is not a file from `fbpbench leaderboard`" in cli(*flags, fails=True).stderr
    page.unlink()
    cli(*flags, "--results=earlier")
    assert "made from other results" in cli(*flags, fails=True).stderr
    assert "ViT + ridge" in page.read_text("utf-8")


def test_the_pairs_grow_with_the_rows_and_not_with_their_square(monkeypatch):
    monkeypatch.setattr(site, "PAIRED_ROWS", 3)
    runs = [result(f"net{n}", [score - n / 100 for score in GOOD]) for n in range(6)]
    (board,) = boards(runs, [runs[4].id])
    against_baseline = {"2 5", "3 5", "4 5", "5 6"}
    assert set(site.pair_tests(board)) == {
        "2 3",
        *(f"1 {n}" for n in range(2, 7)),
        *against_baseline,
    }
    assert site.pair_tests(board)["2 5"] == [
        "+0.0300",
        "",
        "",
        "no test: the differences do not vary",
    ]


def test_the_plot_places_the_rows_the_published_figures_and_the_ceiling():
    quick, slow, untimed = result("vit", POOR), result("clip", GOOD), result("dit", CLOSE)
    quick.record["seconds"], slow.record["seconds"] = 1, 100
    slow.record["data"]["raters"] = {"ceiling": 0.99}
    plot, _ = cost_plots(boards([quick, slow, untimed])[0])
    assert [text for _, text in plot.x_ticks] == ["1", "10", "100", "1 k"]
    assert (plot.y_ticks[0], plot.y_ticks[-1]) == ((100, "0.8"), (0, "1"))
    assert [(point.x, point.y) for point in plot.points] == [(66.7, 45), (0, 94)]
    assert (plot.ceiling, plot.published[1]) == (5, (38, "UOL 0.9240"))
    assert "only the work that the cache lacked" in plot.note
    assert plot.note.endswith("no recorded seconds: 1.")
