from pathlib import Path

import pytest
from browser import CHROMIUM, chromium

import fbpbench
from fbpbench.leaderboard.boards import boards
from fbpbench.leaderboard.formats import site
from fbpbench.leaderboard.formats.figures import cost_plots
from fbpbench.results.result import Result
from records import result, written
from support import cli

GOOD, POOR = [0.90, 0.92, 0.91, 0.93, 0.89], [0.80, 0.85, 0.81, 0.80, 0.80]
CLOSE = [0.91, 0.90, 0.91, 0.92, 0.90]
NAME = "</script><img src=x onerror=\"document.title='ran'\">" + 60 * "w"
SHAKY = [score - gap for score, gap in zip(POOR, (0.004, 0.01, 0.016, 0.007, 0.013), strict=True)]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with chromium(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def page(browser):
    yield browser
    assert not browser.errors


@pytest.fixture
def runs():
    """By rank. Rows 2 and 4 have an augmenter, and rows 1 and 3 are their twins."""
    written("vit", GOOD, fingerprint="0" * 16)
    return [
        written("clip", GOOD, label=NAME),
        written("clip", CLOSE, augmenter="omega"),
        written("vit", POOR),
        written("vit", SHAKY, augmenter="omega"),
        written("pixels", [None] * 5, set={"backbone.size": 8}),
    ]


def address():
    return Path(cli("leaderboard", "--format=html").stdout.strip()).resolve().as_uri()


def ranks(page, selector="tr[data-rank]"):
    return page.each(selector, "+e.dataset.rank")


def pick(page, *chosen):
    for rank in chosen:
        page.click(f'tr[data-rank="{rank}"] input')
    return "".join(page.each("aside"))


def test_the_view_survives_reload_and_back(page, runs):
    def state():
        box = page.each("input[type=search]", "e.value")
        return ranks(page), box, ranks(page, "tr:has(:checked)"), page.each("aside")

    page.open(address(), 1280)
    states = [state()]
    for _ in range(2):
        page.click("th[data-key=pcc] button")
        states.append(state())
    assert [shown for shown, *_ in states] == [[1, 2, 3, 4, 5], [1, 2, 3, 4, 5], [4, 3, 2, 1, 5]]
    for rank in (3, 1):
        pick(page, rank)
        states.append(state())
    page.click("input[type=search]")
    for letter in "OMEGA vit":
        page.press(letter, 0)
    last = state()
    assert last[:2] == ([4], ["OMEGA vit"])
    assert ranks(page, "g[data-rank]") == [4]
    page.reload()
    assert state() == last
    page.click("nav a:first-child")
    page.wait("document.querySelector('section').hidden === false")
    assert ranks(page) == [1]
    for earlier in reversed([*states, last]):
        page.back()
        assert state() == earlier


def test_an_address_that_names_nothing_shows_the_largest_board(page, runs):
    page.open(f"{address()}#gone?sort=gone&pick=gone&pick=&pick=%", 1280)
    assert (ranks(page), page.each("aside")) == ([1, 2, 3, 4, 5], [])


@pytest.mark.parametrize("width", [1280, 390])
def test_the_answer_the_scores_and_the_verdicts_are_in_sight(page, runs, width):
    page.open(address(), width)
    best, published = page.each(".answer p")
    assert best.startswith(f"Best row: PCC 0.9100 ± 0.0158, by {NAME}")
    assert published.startswith("Best published: PCC 0.9565, by LMOL.")
    assert page.each('tr[data-rank="2"] .verdict') == ["not distinguished from #1 (no augmenter)"]
    box = "e.getBoundingClientRect()"
    assert max(page.each(".ranking td:nth-child(-n+4)", f"{box}.right")) <= width
    assert page.each(".ranking td", f"{box}.bottom")[2] <= 800
    assert page.value("document.documentElement.scrollWidth") <= width
    assert page.value("[document.images.length, performance.getEntriesByType('resource')]") == [
        0,
        [],
    ]


def test_the_panel_says_which_row_is_higher_in_the_sorted_metric(page, runs):
    page.open(address(), 1280)
    text, p = pick(page, 3, 1), fbpbench.compare(runs[0], runs[2]).test.p_corrected
    assert f"#1 {NAME} has a higher PCC than #3 ViT + ridge." in text
    assert "Difference +0.0980" in text
    assert f"corrected p {p:.4f}: distinguished" in text
    assert "What differs, #1 / #3: backbone clip / vit." in text
    assert "not a test fixed in advance" in text
    page.click("th[data-key=mae] button")
    assert f"#3 ViT + ridge has a higher MAE than #1 {NAME}. Lower is better." in pick(page)
    assert "Difference +0.0980" in pick(page)
    assert "backbone.size 8 / none" in pick(page, 5)
    page.click("th[data-key=pcc] button")
    assert "cannot be compared in PCC" in pick(page)


def test_a_planned_pair_has_only_its_planned_verdict(page, runs):
    p = fbpbench.compare(runs[2], runs[3]).test.p_corrected
    assert p < 0.05 < 2 * p
    page.open(address(), 1280)
    text = pick(page, 3, 4)
    assert f"PCC of #4: not distinguished from #3 (no augmenter), with p {2 * p:.4f}" in text
    assert f"corrected p {p:.4f}." in text
    assert "not a test fixed in advance" not in text


def test_a_pair_without_a_stored_test_names_its_folders(page, runs, monkeypatch):
    monkeypatch.setattr(site, "PAIRED_ROWS", 2)
    page.open(address(), 1280)
    text = pick(page, 2, 3)
    assert f"{runs[1].id} and {runs[2].id}" in text
    assert "corrected p" not in text


@pytest.mark.parametrize("width", [1280, 390])
def test_the_panel_never_covers_the_keyboards_focus(page, width):
    for n in range(16):
        written(f"net{n:02}", [score - n / 100 for score in GOOD])
    page.open(address(), width, 500)
    page.each('tr[data-rank="1"] input', "e.focus()")
    for rank in range(1, 17):
        page.press(" ", 32)
        assert page.value("document.activeElement.checked")
        focus = page.value("document.activeElement.getBoundingClientRect().toJSON()")
        panel = page.each("aside", "e.getBoundingClientRect().top")
        assert len(panel) == (rank > 1)
        assert 0 <= focus["top"] < focus["bottom"] <= min([*panel, 500])
        page.press("Tab", 9)
        while rank < 16 and page.value("document.activeElement.type") != "checkbox":
            page.press("Tab", 9)


def test_the_time_sorts_and_the_command_is_shown(page, runs, monkeypatch):
    timed(monkeypatch, {runs[0].id: 600, runs[2].id: 9.5})
    monkeypatch.setattr(Result, "command", property(lambda run: f"run <{run.id}>"), raising=False)
    page.open(address(), 1280)
    page.click("th[data-key=time] button")
    assert ranks(page) == [3, 1, 2, 4, 5]
    assert page.each(".ranking td:last-child") == ["9.5 s", "10 min", "", "", ""]
    page.click('tr[data-rank="3"] summary')
    assert page.each(".ranking code") == [f"run <{runs[2].id}>"]


def timed(monkeypatch, seconds):
    costs = {run: {"seconds": s, "stages": {}, "hardware": "2 cores"} for run, s in seconds.items()}
    monkeypatch.setattr(Result, "cost", property(lambda run: costs.get(run.id)), raising=False)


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
    assert set(site.pair_tests(board, "pcc")) == {
        "2 3",
        *(f"1 {n}" for n in range(2, 7)),
        *against_baseline,
    }
    assert site.pair_tests(board, "pcc")["2 5"] == [
        "+0.0300",
        "",
        "",
        "no test: the differences do not vary",
    ]


def test_the_plot_places_the_rows_the_published_figures_and_the_ceiling(monkeypatch):
    quick, slow, untimed = result("vit", POOR), result("clip", GOOD), result("dit", CLOSE)
    timed(monkeypatch, {quick.id: 1, slow.id: 100})
    untimed.record["seconds"] = 5  # only the work that the cache lacked, which is no cost
    slow.record["data"]["raters"] = {"ceiling": 0.99}
    plot, _ = cost_plots(boards([quick, slow, untimed])[0])
    assert [text for _, text in plot.x_ticks] == ["1", "10", "100", "1 k"]
    assert (plot.y_ticks[0], plot.y_ticks[-1]) == ((100, "0.8"), (0, "1"))
    assert [(point.x, point.y) for point in plot.points] == [(66.7, 45), (0, 94)]
    assert (plot.ceiling, plot.published[1]) == (5, (38, "UOL 0.9240"))
    assert "from an empty cache" in plot.note
    assert plot.note.endswith("no time in seconds: 1.")
