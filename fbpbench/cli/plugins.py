"""`fbpbench plugins`."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from fbpbench.cli import catalogue, shared
from fbpbench.config.registry import PLUGIN_KINDS, discover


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
    from fbpbench.cli.scaffold import write_package

    folder = write_package(kind, name, Path())
    click.echo(
        f"Wrote {folder}/. Next:\n  pip install -e ./{folder}\n  fbpbench plugins check {name}"
    )
