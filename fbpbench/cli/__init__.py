"""The command line. Commands import what they need when they run, so that help is instant."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from fbpbench.api import Faces, UserError, Workshop
from fbpbench.cli.data import cache, data
from fbpbench.cli.derived import ensemble, import_predictions, tune
from fbpbench.cli.finished import (
    compare,
    evaluate,
    explain,
    export,
    predict,
    report,
    subgroups,
    upgrade,
    verify,
)
from fbpbench.cli.leaderboard import leaderboard, table
from fbpbench.cli.plugins import plugins
from fbpbench.cli.run import run, sweep
from fbpbench.config.registry import discover
from fbpbench.errors import lacks_memory, unknown

_JOBS: dict[str, list[click.Command]] = {
    "Run a method": [run, report],
    "Your own rating study": [data, predict, subgroups],
    "A new method": [plugins, sweep, tune, ensemble, import_predictions],
    "A paper's tables": [compare, table, leaderboard, evaluate],
    "The trained model": [explain, export],
    "Check and maintain": [verify, upgrade, cache],
}


class _Commands(click.Group):
    """Adds the plugins' commands, and turns a user's mistake into one message."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # Windows would write a file or a pipe in a code page, which lacks most characters.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*arguments, **options)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        jobs = {
            job: [(str(c.name), c.get_short_help_str(80)) for c in commands]
            for job, commands in _JOBS.items()
        }
        offers = (offer.entry for offer in discover().offers if offer.kind == "command")
        jobs["Commands from plugins"] = sorted((entry.name, entry.summary) for entry in offers)
        for job, rows in jobs.items():
            if rows:
                with formatter.section(job):
                    formatter.write_dl(rows)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or ctx.resilient_parsing:
            return self.commands.get(cmd_name)
        registry = discover()
        if cmd_name not in registry.names("command"):
            raise unknown("command", cmd_name, [*self.commands, *registry.names("command")])
        command: click.Command = registry.find("command", cmd_name).load()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command goes on from what is finished.", err=True)
            raise SystemExit(130) from None
        except BrokenPipeError:
            raise
        except (UserError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except Exception as error:
            if isinstance(error, click.ClickException) or not lacks_memory(error):
                raise
            raise click.ClickException(
                "There is not enough memory. Free some, or use smaller images, files or batches. "
                "The same command goes on from what is finished."
            ) from error


def _open_workshop(
    device: str, precision: str, exclude: Sequence[Path] = (), faces: Faces = "whole"
) -> Workshop:
    from fbpbench.hardware import joining
    from fbpbench.runner.command_context import CommandContext
    from fbpbench.storage.cache import using_cache

    click.get_current_context().with_resource(using_cache())
    team, own_device = click.get_current_context().with_resource(joining(device))
    return CommandContext(own_device, precision, exclude, team, faces)


@click.group(
    cls=_Commands,
    commands=[command for commands in _JOBS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="fbpbench")
@click.pass_context
def main(ctx: click.Context) -> None:
    """A benchmark suite for facial beauty prediction research."""
    ctx.obj = _open_workshop
