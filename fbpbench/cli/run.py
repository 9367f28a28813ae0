"""`fbpbench run`."""

import json
from typing import Any

import click

from fbpbench.cli import shared

_REAL_DATA = """\
These are drawn faces with simulated raters, so the figures only show that the pipeline works.
For real data, download SCUT-FBP5500 (https://github.com/HCIILAB/SCUT-FBP5500-Database-Release)
and add:  --dataset scut-fbp5500 --data-dir PATH/SCUT-FBP5500_v2.1.zip
For your own images and a labels.csv, add:  --dataset folder --data-dir PATH"""


@click.command(context_settings={"show_default": True})
@click.option("--dataset", metavar="NAME", default="demo")
@shared.data_dir_option
@click.option("--backbone", metavar="NAME", default="dit", help="A+B joins two.")
@click.option("--augmenter", metavar="NAME", default="none")
@click.option("--head", metavar="NAME", default="mlp")
@click.option("--task", metavar="regression|classification", default="regression")
@click.option("--protocol", metavar="5fold|8:2|official", help="[default: 5fold]")
@shared.split_file_option
@click.option("--tune", metavar="frozen|full", default="frozen", help="full trains the backbone.")
@click.option("--seeds", type=int, metavar="N", help="[default: 1 with folds, 5 on one split]")
@click.option("--preset", metavar="demo|small|paper", help="[default: small; demo on demo data]")
@shared.set_option
@click.option("--name", metavar="LABEL", help="What tables call this run.")
@shared.device_option
@click.option("--out", metavar="DIR", default="results", help="Where the run's folder goes.")
@click.option("--dry-run", is_flag=True, help="List the stages and what is cached, and stop.")
@shared.json_option
def run(dry_run: bool, as_json: bool, **options: Any) -> None:
    """Run a dataset × backbone × augmenter × head under a protocol.

    `fbpbench plugins` lists the names, and `fbpbench plugins show NAME` a plugin's options.
    """
    from tabulate import tabulate

    from fbpbench.config.resolve import Request, resolve
    from fbpbench.results import summary
    from fbpbench.runner.dry_run import list_stages
    from fbpbench.runner.execute import execute
    from fbpbench.runner.prepare import prepare

    prepared = prepare(resolve(Request(**options)))
    if dry_run:
        stages = list_stages(prepared)
        table = tabulate(stages, ("fold", "stage", "size", "status"))
        listed = [stage._asdict() for stage in stages]
        plan = {"id": prepared.id, "config": prepared.config_record, "stages": listed}
        click.echo(json.dumps(plan, indent=1) if as_json else f"{prepared.id}\n\n{table}")
        return
    result = execute(prepared)
    click.echo(json.dumps(result.record, indent=1) if as_json else summary.run_table(result))
    click.echo(f"\nSaved in {result.folder}. `fbpbench leaderboard` compares runs.", err=True)
    if result.config["dataset"]["name"] == "demo":
        click.echo(f"\n{_REAL_DATA}", err=True)
