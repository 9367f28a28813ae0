"""Names for runs and tables that are safe as file names."""

import re

from fbpbench.results.schema import ConfigRecord
from fbpbench.storage.files import digest


def run_id(config: ConfigRecord, data: object) -> str:
    """The plugins, task and protocol in words, then a hash of the configuration and the data."""
    plugins = config["dataset"], config["backbone"], config["augmenter"], config["head"]
    words = slug(*(plugin["name"] for plugin in plugins), config["task"][:3], config["protocol"])
    return f"{words}_{digest(config, data)[:8]}"


def slug(*words: str) -> str:
    return "_".join(re.sub(r"[^a-z0-9]+", "-", word.lower().replace(":", "to")) for word in words)


def is_imported(run: str) -> bool:
    """Whether an id is that of imported predictions."""
    return run.split("_")[1:4] == ["imported", "none", "none"]
