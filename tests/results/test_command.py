"""Each result says how to make it again."""

import json
import os
import shlex
from importlib import metadata
from pathlib import Path

import pytest

import fbpbench
from fbpbench.api import UserError
from fbpbench.cli.run import run as run_command
from fbpbench.config import options
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.data.faces import geometry
from fbpbench.results.read import find_results, reference_folder
from fbpbench.runner.prepare import split_data
from fbpbench.sweep.grid import options_of, read_grid
from fbpbench_heads.ridge import Ridge
from portraits import portrait_dataset
from support import ROOT, cli, tiny

SHIPPED = find_results([reference_folder()])[0]
DATA = os.environ.get("FBPBENCH_DATA")


def resolved(words):
    context = run_command.make_context("run", words)
    typed = (key for key in context.params if context.get_parameter_source(key).name != "DEFAULT")
    return resolve(Request.of({key: context.params[key] for key in typed}))


@pytest.mark.parametrize("result", SHIPPED, ids=lambda result: result.id)
def test_the_command_of_a_shipped_row_resolves_to_it(result, monkeypatch):
    """An id hashes the configuration and the data. With FBPBENCH_DATA set, both are checked."""
    runs = [(source["id"], source["config"]) for source in result.sources]
    runs = runs or [(result.id, result.config)]
    if DATA:
        monkeypatch.setenv("FBPBENCH_DATA", DATA)
    else:
        values = (value for _, config in runs for value in config["backbone"].values())
        for file in (value for value in values if isinstance(value, dict)):
            Path(file["file"]).touch()
            monkeypatch.setattr(options, "content_digest", lambda path, file=file: file["sha256"])
    commands = [shlex.split(command)[1:] for command in result.command.split(" && ")]
    if result.origin == "tuned":
        cells = read_grid(ROOT / commands[0][1]).cells
        configs = [resolve(Request.of(options_of(cell))) for cell in cells]
    else:
        configs = [resolved(words) for verb, *words in commands if verb == "run"]
    for config, (run_id, recorded) in zip(configs, runs, strict=True):
        seeds = config.request.seeds or (1 if recorded["protocol"] == "5fold" else 5)
        assert config.record(seeds) == recorded
        if DATA:
            assert split_data(config).run_id(recorded) == run_id


def test_every_kind_of_result_is_made_again_by_its_command(faces):
    Path("split.csv").write_text(
        cli("data", "splits", "--dataset=folder", "--data-dir", faces).stdout
    )
    own = {"dataset": "folder", "data_dir": faces, "split_file": "split.csv", "name": "it's mine"}
    joined = tiny(backbone="a=pixels+b=pixels", set={"a.size": 2}, train_fraction=0.9, **own)
    plain = tiny(set={"head.penalty": 3}, train_fraction=0.9, **own)
    Path("grid.toml").write_text(
        'backbone = "pixels"\nhead = "ridge"\n[set]\ndataset.n_samples = 60\nbackbone.size = [2, 3]'
    )
    made = [
        fbpbench.ensemble([joined, plain], faces, "split.csv"),
        fbpbench.evaluate(plain, "demo", set={"dataset.n_samples": 30}).saved,
        fbpbench.tune("grid.toml", name="best"),
        tiny(
            backbone="pixels",
            head="linear",
            tune="full",
            augmenter="mixup+jitter",
            protocol="8:2",
            set={"train.patience": None},
        ),
    ]
    assert all(fbpbench.rerun(result).reproduced for result in made)
    Path("results").rename("before")
    for result in made:
        for command in result.command.split(" && "):
            cli(*shlex.split(command)[1:])
        again = fbpbench.load(result.folder)
        assert (again.metrics, again.record["name"]) == (result.metrics, result.record["name"])
    assert str(faces) not in (plain.folder / "result.json").read_text()


def test_no_command_makes_a_run_on_python_objects():
    result = tiny(head=Ridge(penalty=2))
    assert result.command is None
    with pytest.raises(UserError, match="No command"):
        fbpbench.rerun(result)


def test_rerun_notices_a_change_of_alignment(tmp_path, monkeypatch):
    data = portrait_dataset(tmp_path / "faces", 50)
    run = tiny(dataset="folder", data_dir=data, faces="aligned").folder
    assert "0 of 50 predictions moved" in cli("verify", run, "--data-dir", data, "--rerun").stdout
    monkeypatch.setattr(geometry, "TEMPLATE", 0.5 + 0.5j + (geometry.TEMPLATE - 0.5 - 0.5j) / 2)
    told = cli("verify", run, "--data-dir", data, "--rerun", fails=True).stdout
    assert "50 of 50 predictions moved" in told
    assert "does not reproduce" in told
    assert "These differ" not in told
    record = json.loads((run / "result.json").read_text())
    record["versions"]["torch"], record["stamp"]["hardware"] = "2.4.0", "cuda fp16"
    (run / "result.json").write_text(json.dumps(record))
    told = " ".join(repr(fbpbench.rerun(run, data)).split())
    assert f"torch 2.4.0 is now {metadata.version('torch')}, hardware cuda fp16 is now cpu" in told


def test_a_reference_is_found_by_its_method_or_its_name():
    named = next(result for result in SHIPPED if result.record["name"])
    assert fbpbench.load(f"reference:{named.record['name']}").id == named.id
    with pytest.raises(UserError, match="could be any of these"):
        fbpbench.load("reference:clip-siglip")
    fast = fbpbench.load("reference:clip-fast")
    assert fbpbench.compare(fast, "reference:clip-siglip").b.table == fast.table
    assert fbpbench.load("reference:fbp-gan-ro").config["augmenter"]["name"] == "omega"
