"""Runs on a folder of made-up images, for the tests of what is done with finished runs."""

from pathlib import Path

import fbpbench
from support import tiny

EDGES = {"dataset.class_edges": "2.5,3.5", "dataset.class_names": "low,=mid,high"}


def on(folder, **options):
    return tiny(dataset="folder", data_dir=folder, **options)


def predicted(run, images, **options):
    table = fbpbench.predict(run, images, **options)
    return {Path(row.image).name: row.prediction for row in table.itertuples()}
