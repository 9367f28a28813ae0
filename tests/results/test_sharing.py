"""What git takes of a run, and what can be done with that alone."""

import shutil
import subprocess
from pathlib import Path

import pytest

import fbpbench
from fbpbench.api import UserError
from support import cli, tiny


def shared_files():
    subprocess.run(["git", "init", "-q"], check=True)
    command = ["git", "ls-files", "--others", "--exclude-standard", "results"]
    return list(map(Path, subprocess.check_output(command, text=True).split()))


def test_git_takes_predictions_only_where_the_labels_are_public(faces):
    public, private = tiny(), tiny(dataset="folder", data_dir=faces)
    fbpbench.report(private, faces)
    assert {(path.parent.name, path.name) for path in shared_files()} == {
        (public.id, "result.json"),
        (public.id, "predictions.csv"),
        (private.id, "result.json"),
    }


def test_the_shared_files_of_a_private_study_make_every_table(faces):
    runs = [tiny(dataset="folder", data_dir=faces, head=head) for head in ("ridge", "constant")]
    for file in shared_files():
        Path("clone", file).parent.mkdir(parents=True)
        shutil.copy(file, Path("clone", file))
    shared = [Path("clone", run.folder) for run in runs]
    assert fbpbench.table(shared)["mae_mean"].equals(fbpbench.table(runs)["mae_mean"])
    assert fbpbench.compare(*shared, "mae", faces).test == fbpbench.compare(*runs, "mae").test
    cli("leaderboard", "--results=clone/results", "--format=html")
    with pytest.raises(UserError, match="Git leaves that file out"):
        fbpbench.verify(shared[0], faces)


@pytest.mark.parametrize("depth", [900, 100_000])
def test_a_deeply_nested_result_is_one_message(depth):
    Path("run").mkdir()
    Path("run/result.json").write_text("[" * depth + "]" * depth)
    assert "is damaged" in cli("verify", "run", fails=True).stderr
