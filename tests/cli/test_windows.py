"""What differs on Windows, imitated on any system."""

import os
import subprocess
from pathlib import Path

import pytest

from fbpbench.storage import files
from support import COMMAND, own_dataset, picture


@pytest.mark.parametrize(("page", "name"), [("cp1252", "脸−.png"), ("gbk", "−😀.png")])
def test_piped_output_is_utf8_under_any_code_page(page, name, tmp_path):
    faces = own_dataset(tmp_path / "faces", count=12)
    picture(99).save(faces / name)
    command = [*COMMAND, "data", "check", "--dataset=folder", "--data-dir", faces]
    ran = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": page}, capture_output=True)
    assert ran.returncode == 0, ran.stderr
    assert name in ran.stdout.decode()


def test_a_file_that_is_held_for_a_moment_is_replaced_and_one_held_for_good_is_kept(monkeypatch):
    replace, refusals = Path.replace, [True, True, False, True, True, True]

    def held(source, target):
        if refusals.pop(0):
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    monkeypatch.setattr(Path, "replace", held)
    files.write_bytes(Path("table.csv"), b"first")
    with pytest.raises(PermissionError, match=r"table\.csv"):
        files.write_bytes(Path("table.csv"), b"second")
    assert [file.read_bytes() for file in Path().iterdir()] == [b"first"]
