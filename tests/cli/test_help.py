"""Help and the list of plugins are instant."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("arguments", [["--help"], ["plugins"], ["dit", "--help"], ["run", "-h"]])
def test_help_and_listing_import_nothing_heavy(arguments):
    code = f"""
import sys
from fbpbench.cli import main
main({arguments}, standalone_mode=False)
assert not {{"torch", "pandas", "numpy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
