"""Options and arguments that several commands have."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)

run_argument = click.argument("run", type=PATH)
runs_argument = click.argument("runs", type=PATH, nargs=-1, required=True, metavar="RUN...")
data_dir_option = click.option(
    "--data-dir", metavar="PATH", help="The dataset's folder or zip; else under FBPBENCH_DATA."
)
dataset_option = click.option("--dataset", metavar="NAME", required=True)
device_option = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
set_option = click.option(
    "--set", metavar="KIND.OPTION=VALUE", multiple=True, help="Set an option; repeatable."
)
split_file_option = click.option(
    "--split-file", metavar="CSV", help="Your own split: image and split, or image and fold."
)
