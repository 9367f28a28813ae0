"""The project's own results, which every installation has."""

from pathlib import Path

from fbpbench.api import UserError
from fbpbench.results.schema import RESULT

PREFIX = "reference:"


def reference_folder() -> Path:
    """Inside the package if it came as a wheel, or else in the clone that it is imported from."""
    here = Path(__file__).resolve().parent
    for folder in (here / "shipped", here.parents[1] / "leaderboards" / "results"):
        if folder.is_dir():
            return folder
    raise UserError("This copy of fbpbench lacks the project's results. Install it again.")


def located(path: Path) -> Path:
    """`reference:RUN` is the project's run whose id ends in RUN. Any other path is itself."""
    if not str(path).startswith(PREFIX):
        return path.expanduser()
    wanted = str(path).removeprefix(PREFIX)
    runs = (file.parent for file in reference_folder().glob(f"*/{RESULT}"))
    found = [run for run in runs if f"_{run.name}".endswith(f"_{wanted}")]
    if len(found) != 1:
        raise UserError(
            f"{path} is not one of the project's runs. `fbpbench leaderboard --reference` lists "
            "them: put a value from its column Run after the colon."
        )
    return found[0]
