"""`fbpbench cache`."""

import click


@click.group()
def cache() -> None:
    """Show or empty the cache. FBPBENCH_CACHE moves it."""


@cache.command()
def info() -> None:
    """Show where the cache is and how much it holds."""
    from fbpbench.storage.cache import Cache

    click.echo(Cache.default().root)
    for section, size in Cache.default().sizes().items():
        click.echo(f"  {section:<11}{size / 2**20:>10.1f} MiB")


@cache.command()
def clear() -> None:
    """Delete cached features, models and images. Results are not touched."""
    from fbpbench.storage.cache import Cache

    size = sum(Cache.default().sizes().values())
    Cache.default().clear()
    click.echo(f"Freed {size / 2**20:.1f} MiB.")
