"""Runs on a folder of made-up images, for the tests of what is done with finished runs."""

import csv
from pathlib import Path

from support import cli, tiny

EDGES = {"dataset.class_edges": "2.5,3.5", "dataset.class_names": "low,=mid,high"}


def on(faces, **options):
    return tiny(dataset="folder", data_dir=faces, **options)


def predicted(*arguments):
    rows = csv.DictReader(cli("predict", *arguments).stdout.splitlines())
    return {Path(row["image"]).name: row["prediction"] for row in rows}
