"""Tiny runs, made-up images, and plugins that tests install."""

import csv
import importlib
import json
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

import fbpbench
from fbpbench.cli import main
from fbpbench.hardware import Hardware
from fbpbench.training.loop.steps import take_steps

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "fbpbench"]

TINY_DIT = {"backbone.size": 16, "backbone.steps": 4, "backbone.batch_size": 8, "backbone.grid": 2}
TINY_GAN = {"augmenter.size": 8, "augmenter.kimg": 0.024, "augmenter.batch_size": 8}
TINY_GAN |= {"augmenter.guided": False, "augmenter.patch": 1}


def tiny(**options):
    """A run that takes a moment: by default `pixels` and `ridge` on 60 demo faces."""
    options = {"backbone": "pixels", "head": "ridge", "device": "cpu", "twin": False} | options
    demo = isinstance(dataset := options.get("dataset", "demo"), str) and dataset == "demo"
    settings = {"dataset.n_samples": 60} if demo else {}
    if options["backbone"] == "dit":
        settings |= TINY_DIT
    if options.get("augmenter") in ("gan", "omega"):
        settings |= TINY_GAN
    if options["head"] in ("mlp", "linear", "ldl"):
        settings["train.epochs"] = 2
    if not demo:
        options.setdefault("preset", "demo")
    if options.get("protocol") in ("8:2", "official"):
        options.setdefault("seeds", 1)
    return fbpbench.run(**options | {"set": settings | options.get("set", {})})


def predictions(result):
    with (result.folder / "predictions.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cli(*arguments, fails=False):
    """Runs a command in this process. A failure must be a message, never a traceback."""
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(outcome.exit_code) == fails, outcome.output
    return outcome


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def as_flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def launch(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes | options)


def interrupt_third_step(trainer, monkeypatch):
    """Checkpoints every step, and interrupts once. Returns the list of the steps begun."""
    seeded, taken = Hardware.seeded, []

    def interrupting(self, *stage):
        if (
            (caller := sys._getframe(1)).f_code is take_steps.__code__
            and isinstance(caller.f_locals["trainer"], trainer)
            and caller.f_locals["done"] == stage[-1]
        ):
            taken.append(stage[-1])
            if len(taken) == 3:
                raise KeyboardInterrupt
        return seeded(self, *stage)

    monkeypatch.setattr("fbpbench.training.loop.steps.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Hardware, "seeded", interrupting)
    return taken


def wait_for(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.05)


def picture(seed, size=32):
    """Smooth noise. No two seeds look alike, and a resized copy still does."""
    pixels = np.random.RandomState(seed).randint(256, size=(16, 16, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC)


def pictures(folder, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(folder / name)
    return folder


def own_dataset(folder, count=40, first_seed=0, **columns):
    """Images with labels.csv. Each further column is a function of the row's number."""
    names = [f"{number:03}.png" for number in range(count)]
    columns = {"score": lambda number: 1 + number * 7 % 41 / 10} | columns
    rows = [[name, *(value(n) for value in columns.values())] for n, name in enumerate(names)]
    pictures(folder, names, first_seed)
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["image", *columns], *rows])
    return folder


_PLUGIN = """\
import os, pathlib, time
from dataclasses import dataclass, replace
import torch
from torch import nn
from fbpbench import api

{source}
"""
_HOOKS = """\
from fbpbench.api import Entry, hookimpl

@hookimpl
def fbpbench_{kind}s():
    return [Entry({name!r}, "A plugin for a test", "{package}.code:Plugin")]
"""


@dataclass
class Site:
    folder: Path

    def plugin(self, kind, name, source, package=None, hooks=None):
        """Installs a package whose source defines `Plugin`."""
        package = package or f"guest_{name}"
        info = f"{package}-1.2.dist-info"
        hooks = hooks or _HOOKS.format(kind=kind, name=name, package=package)
        self.write(f"{package}/__init__.py", hooks)
        self.write(f"{package}/code.py", _PLUGIN.format(source=textwrap.dedent(source)))
        self.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        self.write(f"{info}/entry_points.txt", f"[fbpbench]\n{name} = {package}\n")

    def write(self, name, text):
        """Python is not told: what it has loaded stays loaded, as in a notebook."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(text.encode())
        importlib.invalidate_caches()

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def restart(self):
        """Unloads the installed plugins, as starting Python again would."""
        for name in [name for name in sys.modules if name.startswith("guest_")]:
            del sys.modules[name]
        importlib.invalidate_caches()
