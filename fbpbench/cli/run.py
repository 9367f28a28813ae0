"""`fbpbench run`."""

import json
from dataclasses import asdict, astuple
from typing import Any

import click

_REAL_DATA = """\
These are drawn faces with simulated raters, so the figures only show that the pipeline works.
For real data, download SCUT-FBP5500 (https://github.com/HCIILAB/SCUT-FBP5500-Database-Release)
and add:  --dataset scut-fbp5500 --data-dir PATH/SCUT-FBP5500_v2.1.zip
For your own images and a labels.csv, add:  --dataset folder --data-dir PATH"""

data_dir_option = click.option(
    "--data-dir", metavar="PATH", help="The dataset's folder or zip; else under FBPBENCH_DATA."
)
device_option = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
set_option = click.option(
    "--set",
    metavar="KIND.OPTION=VALUE",
    multiple=True,
    help="A plugin or train option; repeatable.",
)


@click.command(context_settings={"show_default": True})
@click.option("--dataset", metavar="NAME", default="demo")
@data_dir_option
@click.option("--backbone", metavar="NAME", default="dit")
@click.option("--augmenter", metavar="NAME", default="none")
@click.option("--head", metavar="NAME", default="mlp")
@click.option("--task", metavar="regression|classification", default="regression")
@click.option("--protocol", metavar="5fold|8:2|official", help="[default: 5fold]")
@click.option("--split-file", metavar="CSV", help="Your own split: image and split, or fold.")
@click.option("--tune", metavar="frozen|full", default="frozen", help="full trains the backbone.")
@click.option("--seeds", type=int, metavar="N", help="[default: 1 with folds, 5 on one split]")
@click.option("--preset", metavar="demo|small|paper", help="[default: small; demo on demo data]")
@set_option
@click.option("--name", metavar="LABEL", help="What tables call this run.")
@device_option
@click.option("--out", metavar="DIR", default="results", help="Where the run's folder goes.")
@click.option("--dry-run", is_flag=True, help="List the stages and what is cached, and stop.")
@json_option
def run(dry_run: bool, as_json: bool, **options: Any) -> None:
    """Run a dataset × backbone × augmenter × head under a protocol.

    `fbpbench plugins` lists the names, and `fbpbench plugins show NAME` a plugin's options.
    """
    from tabulate import tabulate

    from fbpbench import config, dryrun, experiment, runner, summary

    prepared = experiment.prepare(config.resolve(config.Request(**options)))
    if dry_run:
        stages = dryrun.stages(prepared)
        table = tabulate(map(astuple, stages), ("fold", "stage", "size", "status"))
        listed = [asdict(stage) for stage in stages]
        plan = {"id": prepared.id, "config": prepared.config_record, "stages": listed}
        click.echo(json.dumps(plan, indent=1) if as_json else f"{prepared.id}\n\n{table}")
        return
    try:
        result = runner.execute(prepared)
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command resumes this run.", err=True)
        raise SystemExit(130) from None
    click.echo(json.dumps(result.record, indent=1) if as_json else summary.run_table(result))
    click.echo(f"\nSaved in {result.folder}. `fbpbench leaderboard` compares runs.", err=True)
    if result.config["dataset"]["name"] == "demo":
        click.echo(f"\n{_REAL_DATA}", err=True)
