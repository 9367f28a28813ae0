"""Today's code gives the predictions that were recorded under today's `NUMERICS`.

Runs with the same number are paired as twins, and rows with an older one are marked. So if a change
is meant to move these predictions, raise `NUMERICS` and run this file with Python to record them.
"""

import json
import tempfile

import pytest

from fbpbench.storage.provenance.stamp import NUMERICS
from portraits import portrait_dataset
from support import ROOT, tiny

GOLDEN = ROOT / "tests" / "fixtures" / "golden.json"
WHOLE = {"tune": "full", "backbone": "dit", "head": "linear"}
RUNS = {
    "ridge": {},
    "kernel": {"head": "kernel", "task": "classification"},
    "blend": {"head": "blend"},
    "ldl": {"head": "ldl"},
    "dit": {"backbone": "dit", "head": "mlp"},
    "omega": {"augmenter": "omega"},
    "whole": WHOLE,
    "mixup": WHOLE | {"augmenter": "mixup"},
    "aligned": {"dataset": "folder", "faces": "aligned"},
}


def predicted(name, folder):
    options = {"protocol": "8:2", "out": f"{folder}/results"} | RUNS[name]
    settings = {"train.precision": "fp32"}
    if "dataset" in options:
        options["data_dir"] = portrait_dataset(ROOT / folder / "portraits", 20)
    return list(tiny(set=settings, **options).predictions["prediction"])


@pytest.mark.parametrize("name", RUNS)
def test_the_predictions_are_those_of_this_edition(name, tmp_path):
    golden = json.loads(GOLDEN.read_text())
    assert golden["numerics"] == NUMERICS
    assert predicted(name, tmp_path) == pytest.approx(golden["predictions"][name], abs=2e-3)


if __name__ == "__main__":
    if GOLDEN.exists() and json.loads(GOLDEN.read_text())["numerics"] == NUMERICS:
        raise SystemExit("This edition's predictions are recorded. Raise NUMERICS first.")
    with tempfile.TemporaryDirectory() as scratch:
        found = {name: predicted(name, scratch) for name in RUNS}
    GOLDEN.write_text(json.dumps({"numerics": NUMERICS, "predictions": found}) + "\n")
