"""Writes the manual's figures from the project's results. Run `python tests/figures.py`.

A page marks each place with `<!-- figures: NAME -->` and `<!-- end -->`, where NAME is a function
of this module. Runs are found by their options, so a run that is made again needs no edit here.
"""

import re
from functools import cache
from pathlib import Path
from statistics import fmean

import fbpbench
from fbpbench.leaderboard import published
from fbpbench.leaderboard.boards import boards, finished_runs
from fbpbench.results.statistics.significance import paired

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs/measurements.md", ROOT / "docs/tables.md"]
SCUT = "scut-fbp5500"
DATASETS = {SCUT: "SCUT-FBP5500", "mebeauty": "MEBeauty", "omi": "OMI"}
CLASSES = {"task": "classification", "protocol": "8:2"}
B32, B16 = ({"backbone.model": f"ViT-B-{patch}-quickgelu"} for patch in (32, 16))
ALIGNED = {"faces": "aligned"}
CHOSEN_BY = {
    "clip-siglip": "candidates.toml",
    "clip-all": "candidates-views.toml",
    "clip-large": "candidates-mebeauty.toml",
}
RECIPES = {*CHOSEN_BY, "clip-views", "clip-fast"}
VIEWS = {3: "Four cheap views", 4: "Five cheap views", 6: "Five cheap views, B/16+SigLIP2"}
_USUAL = {"task": "regression", "protocol": "5fold", "preset": "small", "origin": None}


@cache
def results():
    return finished_runs([ROOT / "leaderboards/results"])


def option(config, key):
    kind, _, name = key.partition(".")
    return config[kind].get(name) if name else config.get(kind)


def find(options, dataset=SCUT):
    """The one run that has these options, such as `{"head.name": "ridge"}`."""
    wanted = _USUAL | {"dataset.name": dataset} | options
    found = [r for r in results() if all(option(r.config, k) == v for k, v in wanted.items())]
    assert len(found) == 1, f"{wanted} fits {[result.id for result in found]}"
    return found[0]


def named(method, dataset=SCUT, **options):
    return find({"method": method} | options, dataset)


def plain(backbone, head, options, dataset=SCUT):
    plugins = {"backbone.name": backbone, "head.name": head, "augmenter.name": "none"}
    return find(plugins | {"method": None} | options, dataset)


def board_of(result):
    return boards([other for other in results() if other.table == result.table])[0]


def mean(result, metric=None):
    return result.metrics[metric or result.primary]["mean"]


def score(result):
    return f"{mean(result):.4f}" if result.primary == "pcc" else f"{mean(result):.1%}"


def p_value(p):
    return f"{p:.2f}" if p >= 0.1 else f"{p:.2g}"


def p_between(first, second):
    return p_value(paired(first, second, first.primary).p_corrected)


def table(headers, rows):
    first, *others = ("| " + " | ".join(row) + " |" for row in (headers, *rows))
    return "\n".join([first, "|---" * len(headers) + "|", *others]).replace("|  ", "| ")


def reported(result, name):
    """A paper's figures, as the leaderboard of this result has them."""
    return next(row.metrics for row in published.figures(board_of(result)) if row.method == name)


def own_paper(result):
    return result.record["method"]["published"]["metrics"]


def long_dit(pretrained=True):
    return named("diff-fbp-long", **{"backbone.pretrained": pretrained})


def vit_under_blend(blocks):
    return plain("vit", "blend", {"backbone.blocks": blocks})


def ro(augmenter):
    return named("fbp-gan-ro", **CLASSES, **{"augmenter.name": augmenter, "seeds": 5})


def grid_cell(backbone, augmenter, options):
    usual = {"tune": "frozen", "backbone.pretrained": True, "augmenter.name": augmenter}
    return plain(backbone, "mlp", ALIGNED | usual | options)


def headline():
    def row(label, result, paper=None, remark=""):
        theirs = [f"{paper['pcc']:.4f}{remark}", f"{paper['mae']:.3f}"] if paper else ["", ""]
        return [label, score(result), f"{mean(result, 'mae'):.3f}", *theirs]

    best, geometric = named("clip-all"), named("scut-geometric")
    resnet, omega = named("scut-resnet18", preset="paper"), ro("omega")
    theirs = f"{reported(omega, 'FBP-GAN-RO')['accuracy']:.2%} (Evaluate ACC, its own split)"
    rows = [
        row("`--method clip-all`, our best recipe", best, reported(best, "LMOL"), " (LMOL)"),
        row("`--method clip-views`, in less than half its time", named("clip-views")),
        row("`--method clip-fast`, for a first look", named("clip-fast")),
        row("`--method scut-resnet18 --preset paper`, a baseline", resnet, own_paper(resnet)),
        row("`--method diff-fbp-long`, at laptop scale", long_dit(), reported(best, "Diff-FBP")),
        row("`--method scut-geometric`", geometric, own_paper(geometric), " (ten folds)"),
        [
            "`--method fbp-gan-ro`, at laptop scale: accuracy on an 80/20 split",
            score(omega),
            "",
            theirs,
            "",
        ],
    ]
    return table(["Method", "Our PCC", "Our MAE", "Published PCC", "Published MAE"], rows)


def example():
    runs = [plain("clip", "ldl", B16), plain("clip", "mlp", B32), plain("clip", "ridge", B32)]
    ids = [f"reference:{run.id[-8:]}" for run in runs]
    command = f"fbpbench table {' '.join(ids)} \\\n  --baseline {ids[-1]} --metrics pcc,mae"
    text = fbpbench.table(runs, runs[-1], format="markdown", metrics=["pcc", "mae"])
    lines = [re.sub(" +", " ", line) for line in text.splitlines() if line[:1] == "|"]
    return "\n".join(["```sh", command, "```", "", *lines])


def best():
    rows = []
    for dataset, title in DATASETS.items():
        own = [r for r in results() if option(r.config, "method") in RECIPES]
        own = [r for r in own if r.table == named("clip-siglip", dataset).table]
        top, *others = sorted(own, key=mean, reverse=True)
        for run in (top, *others):
            figures = score(run), f"{mean(run, 'mae'):.4f}", f"{board_of(run).ceiling:.3f}"
            p = "" if run is top else p_between(run, top)
            rows.append([title, f"`{run.config['method']}`", *figures, p])
    headers = ["Five folds of", "Method", "PCC", "MAE", "Ceiling", "p against the first"]
    clean = named("clip-all").record["without_copies"]
    folds, split = (named("clip-siglip", **CLASSES | {"protocol": p}) for p in ("5fold", "8:2"))
    alone = p_between(named("clip-siglip", "mebeauty"), plain("clip", "kernel", B16, "mebeauty"))
    return (
        f"{table(headers, rows)}\n\n"
        f"Without SCUT-FBP5500's {clean['n_left_out']} test images that have a copy in training, "
        f"`clip-all` has PCC {clean['metrics']['pcc']:.4f}.\n`clip-siglip`'s accuracy on the five "
        f"classes is {score(folds)} over the official folds, and {score(split)} on the 8:2 split.\n"
        f"On MEBeauty, `clip-siglip` against CLIP ViT-B/16 alone under `kernel` has p {alone}."
    )


def tuned(method):
    """The result of `tune` that chose this recipe."""
    return next(r for r in results() if Path(r.record.get("grid", "")).name == CHOSEN_BY[method])


def winner(method):
    """The recipe's own run, on the dataset that chose it."""
    return named(method, tuned(method).config["dataset"]["name"])


def candidates():
    rows = []
    for method in CHOSEN_BY:
        cells, dataset = tuned(method).sources, tuned(method).config["dataset"]["name"]
        top = max(fmean(cell["validation"]) for cell in cells)
        for cell in cells:
            backbone, head = cell["config"]["backbone"], cell["config"]["head"]
            models = [value for key, value in backbone.items() if key.endswith("model")]
            features = "+".join(re.sub("ViT-|-quickgelu|B-16-(?=Sig)", "", m) for m in models)
            features = VIEWS[len(models)] if method == "clip-all" else features.replace("-", "/")
            label = f"`{head['name']}`"
            for key, usual in {"kernel_share": 0.5, "networks": 1}.items():
                if head.get(key, usual) != usual:
                    label += f", `{key}={head[key]:g}`"
            value = fmean(cell["validation"])
            shown = f"**{value:.5f}**" if value == top else f"{value:.5f}"
            rows.append([DATASETS[dataset], features, label, shown])
    return table(["Dataset", "CLIP ViTs and SigLIP 2", "Head", "Validation PCC"], rows)


def unfavoured():
    rows = [
        [f"`{method}`", score(tuned(method)), f"{winner(method).splits[0]['metrics']['pcc']:.4f}"]
        for method in CHOSEN_BY
    ]
    return table(["Recipe", "`tune`'s test PCC", "The recipe's, on the first fold"], rows)


def methods():
    names = "scut-resnet18", "r3cnn", "comboloss", "scut-geometric", "scut-geometric-svr"
    runs = {"`scut-resnet18`, under `paper`": named("scut-resnet18", preset="paper")}
    runs |= {f"`{name}`": named(name) for name in names}
    rows = [[label, score(run), f"{own_paper(run)['pcc']:.4f}"] for label, run in runs.items()]
    return table(["Method", "Our PCC", "Published"], rows)


def against_controls():
    return [pair for pair in board_of(named("clip-fast")).planned if pair.role == "control"]


def losses():
    rows = []
    for pair in against_controls():
        config = pair.row.result.config
        head, variant = config["head"], config["head"].get("kind") or config["head"].get("ranking")
        label = f"`{head['name']}`, {variant}" if variant else f"`{head['name']}`"
        backbone = f"`{config['backbone']['name']}`"
        rows.append([backbone, label, f"{pair.test.difference:+.4f}", p_value(pair.p_holm)])
    return table(["Backbone", "Head", "PCC minus that of `squared`", "p"], rows)


def dit():
    def against_last(runs):
        *others, (label, last) = runs.items()
        rows = [[name, score(run), p_between(run, last)] for name, run in others]
        return [*rows, [f"**{label}**", score(last), ""]]

    longer = {
        "The same DiT, untrained": long_dit(pretrained=False),
        "ViT-B/16 from ImageNet: its output": vit_under_blend(0),
        "ViT-B/16 from ImageNet: its last six blocks": vit_under_blend(6),
        "`diff-fbp-long`": long_dit(),
    }
    ablation = {
        "A tiny ViT, trained from scratch": plain("timm", "mlp", {"tune": "full"}),
        "ViT-B/16 from ImageNet, frozen": grid_cell("vit", "none", {}),
        "The DiT, trained from scratch": plain("dit", "mlp", {"tune": "full"}),
        "32×32 pixels": plain("pixels", "mlp", ALIGNED),
        "The `small` DiT": grid_cell("dit", "none", {}),
    }
    rows = [*against_last(longer), *against_last(ablation)]
    return table(["Row", "PCC", "p against the next bold row"], rows)


def against_twins():
    """The test of each row with an augmenter."""
    planned = (pair for board in boards(results()) for pair in board.planned)
    return [pair for pair in planned if pair.role == "no augmenter"]


def ro_controls():
    usual = CLASSES | {"seeds": 3}
    options = {
        "Real images, repeated": {"augmenter.source": "resample"},
        "Reconstructions of MEBeauty": {"augmenter.auxiliary": "mebeauty"},
        "No added image, but logit adjustment": {"head.logit_adjustment": 0.5},
    }
    return {label: named("fbp-gan-ro", **usual | own) for label, own in options.items()}


def gan():
    twin, metrics = ro("none"), {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    metrics["balanced_accuracy"] = "Balanced accuracy"
    runs = {"The network alone": twin, "`fbp-gan-ro`": ro("omega"), **ro_controls()}

    def cell(run, metric):
        tested = "" if run is twin else f", p {p_value(paired(run, twin, metric).p_corrected)}"
        return f"{mean(run, metric):.1%}{tested}"

    rows = [[label, *(cell(run, metric) for metric in metrics)] for label, run in runs.items()]
    return table(["Row", *metrics.values()], rows)


def grid():
    def cell(backbone, augmenter, options):
        if not any(result.config["backbone"]["name"] == backbone for result in results()):
            return "no row"
        run, twin = (grid_cell(backbone, name, options) for name in (augmenter, "none"))
        return score(run) if run is twin else f"{score(run)}, p {p_between(run, twin)}"

    augmenters = "none", "gan", "omega"
    rows = [
        [title, f"`{backbone}`", *(cell(backbone, name, options) for name in augmenters)]
        for title, options in {"PCC, `5fold`": {}, "Accuracy, `8:2`": CLASSES}.items()
        for backbone in ("dit", "vit", "resnext", "mobilevit")
    ]
    return table(["Score", "Backbone", *(f"`{name}`" for name in augmenters)], rows)


def transfer():
    tested = {
        (run.sources[0]["config"]["dataset"]["name"], run.config["dataset"]["name"]): run
        for run in results()
        if run.origin == "cross-dataset" and run.config["head"]["name"] == "ridge"
    }

    def cell(source, target):
        if source == target:
            return f"*{mean(plain('clip', 'ridge', B32, source)):.3f}*"
        return f"{mean(tested[source, target]):.3f}"

    rows = [[title, *(cell(name, other) for other in DATASETS)] for name, title in DATASETS.items()]
    return table(["Trained on", *DATASETS.values()], rows)


def filled(page):
    """The page's text, with its figures as the results have them now."""

    def block(found):
        return f"<!-- figures: {found[1]} -->\n\n{globals()[found[1]]()}\n\n<!-- end -->"

    return re.sub(r"(?s)<!-- figures: (\w+) -->.*?<!-- end -->", block, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
