"""`fbpbench plugins`."""

import json
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import click

from fbpbench.api import API_VERSION, UserError
from fbpbench.cli import catalogue, shared
from fbpbench.config.registry import PLUGIN_KINDS, discover
from fbpbench.storage.files import write_bytes
from fbpbench.templates import render


@click.group(invoke_without_command=True)
@shared.json_option
@click.pass_context
def plugins(ctx: click.Context, as_json: bool) -> None:
    """List the plugins; or show, check or start one."""
    if ctx.invoked_subcommand is None:
        record = catalogue.listing(discover())
        click.echo(json.dumps(record, indent=1) if as_json else catalogue.listing_text(record))


@plugins.command()
@click.argument("name")
def show(name: str) -> None:
    """Show a plugin's options or a method's recipes. `train` shows the training options."""
    click.echo(catalogue.show(discover(), name))


@plugins.command()
@click.argument("name")
@shared.set_option
@click.option("--dataset", metavar="NAME", help="Check on its samples. [default: demo]")
@shared.data_dir_option
def check(name: str, set: Sequence[str], dataset: str | None, data_dir: str | None) -> None:
    """Test a plugin against its contract, on the demo data or on some of another dataset."""
    from fbpbench import testing

    faults = 0
    for offer in discover().named(name):
        click.echo(f"{offer.kind} {name}")
        for claim, fault in testing.findings(offer.kind, name, set, data_dir, dataset):
            click.echo(f"  FAILED  {claim}: {fault}" if fault else f"  ok      {claim}")
            faults += bool(fault)
    if faults:
        raise click.ClickException(f"{name} failed {faults} of its checks.")


@plugins.command()
@click.argument("kind", type=click.Choice(PLUGIN_KINDS), metavar="KIND")
@click.argument("name")
def new(kind: str, name: str) -> None:
    """Write fbpbench-NAME/, a working package with a dataset, backbone, augmenter or head."""

    folder = write_package(kind, name, Path())
    click.echo(
        f"Wrote {folder}/. Next:\n  pip install -e ./{folder}\n  fbpbench plugins check {name}"
    )


def write_package(kind: str, name: str, parent: Path) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UserError(f"{name!r} cannot be a name. Use small letters, digits and single dashes.")
    folder, package = parent / f"fbpbench-{name}", f"fbpbench_{name.replace('-', '_')}"
    if folder.exists():
        raise UserError(f"{folder} already exists.")
    if name in discover().names(kind) or find_spec(package):
        raise UserError(f"An installed plugin already uses the name {name!r}. Choose another.")
    cls = re.sub("[-_]", "", name.title()) + kind.title() + "Plugin"
    for path, template in {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{package}/__init__.py": "hooks.py",
        f"{package}/{kind}.py": f"{kind}.py",
        f"tests/test_{package}.py": "test.py",
    }.items():
        text = render(
            f"plugin/{template}.jinja",
            kind=kind,
            name=name,
            package=package,
            cls=cls,
            api=API_VERSION,
        )
        write_bytes(folder / path, text.encode())
    return folder
