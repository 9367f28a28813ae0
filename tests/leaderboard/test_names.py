import csv
from pathlib import Path

import pytest

from fbpbench.analysis.derive.save import source_of
from fbpbench.config.plugins import choose_one
from fbpbench.leaderboard.boards import boards
from fbpbench.leaderboard.names import short_name
from fbpbench_heads.neural import Mlp
from fbpbench_vision.clip import Clip
from records import result, written
from support import cli

SCORES = [0.90, 0.92, 0.91, 0.93, 0.89]


@pytest.mark.parametrize(
    ("backbone", "options", "name"),
    [
        ("clip", {"model": "ViT-B-16-quickgelu"}, "CLIP ViT-B/16"),
        ("vit", {"model": "vit_small_patch16_224.augreg_in21k"}, "ViT-S/16"),
        ("resnext", {"model": "resnext50_32x4d.a1h_in1k"}, "ResNeXt-50"),
        ("resnet18", {"model": "resnet50d.ra2_in1k"}, "resnet50d"),
        (
            "timm",
            {"model": "convnext_tiny.fb_in1k", "pretrained": False},
            "convnext_tiny from scratch",
        ),
        ("dinov2", {"model": "vit_base_patch14_dinov2"}, "DINOv2 ViT-B/14"),
        ("alexnet", {}, "AlexNet"),
        ("adaptive", {}, "adaptive ResNet-18"),
        ("pixels", {}, ""),
    ],
)
def test_a_backbone_says_its_network(backbone, options, name):
    given = {f"backbone.{key}": value for key, value in options.items()}
    assert choose_one("backbone", backbone, "small", given).plugin.display_name() == name


def test_a_subclass_does_not_take_the_name_of_its_parent():
    assert Mlp().display_name() == "MLP"
    for parent in (Mlp, Clip):
        assert type("Mine", (parent,), {})().display_name() == ""


def test_a_plugin_that_recorded_no_display_name_shows_its_name():
    run = result("pixels+dinov2", SCORES)
    run.record["display_names"] = {"backbone": ["", "DINOv2 ViT-B/14"]}
    assert short_name(run) == "pixels and DINOv2 ViT-B/14 + ridge"
    del run.record["display_names"]
    assert short_name(run) == "pixels and dinov2 + ridge"


def test_a_tuned_result_keeps_the_names_on_which_its_cells_agree():
    cells = [result("vit", SCORES, augmenter=name) for name in ("gan", "omega")]
    tuned = result("vit", SCORES)
    tuned.config["origin"] = "tuned"
    tuned.record.update(display_names={}, sources=list(map(source_of, cells)))
    assert tuned.display_names == {"backbone": ["ViT"]}
    assert short_name(tuned.described_as(tuned.sources[0])) == "ViT + GAN + ridge"


def names(*runs):
    (board,) = boards(runs)
    by_id = {row.result.id: row.label for row in board.rows}
    return [by_id[run.id] for run in runs]


def test_namesakes_get_only_the_settings_that_separate_them():
    runs = [
        written(
            "dit", SCORES, set={"backbone.grid": grid, "backbone.size": 8 * grid, "head.size": 1}
        )
        for grid in (1, 2)
    ]
    assert names(*runs) == ["DiT + ridge (grid 1)", "DiT + ridge (grid 2)"]
    assert names(*(result(name, SCORES, label="Ours") for name in ("vit", "dit"))) == [
        "Ours (backbone vit)",
        "Ours (backbone dit)",
    ]


def test_runs_with_the_same_settings_get_their_ids():
    first, second = result("dit", SCORES), result("dit", SCORES)
    first.record["id"], second.record["id"] = "a_11111111", "a_22222222"
    assert names(first, second) == ["DiT + ridge (run 11111111)", "DiT + ridge (run 22222222)"]


def test_every_format_keeps_the_preset_and_the_departures():
    written("dit", SCORES, label="Ours", set={"backbone.grid": 2})
    for form, suffix in (("markdown", "md"), ("latex", "tex")):
        cli("leaderboard", "--format", form)
        page = next(Path("results").glob(f"scut*.{suffix}")).read_text("utf-8")
        assert "small, 1 option changed" in page
        assert "#1 Ours: dit + ridge; small, backbone.grid=2" in page
    path = Path(cli("leaderboard", "--format=csv").stdout.strip())
    (row,) = csv.DictReader(path.read_text("utf-8").splitlines())
    assert (row["method"], row["short_name"]) == ("Ours: dit + ridge", "Ours")
