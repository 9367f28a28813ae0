"""Help and the list of plugins are instant, and imports leave Python as they found it."""

import gc
import subprocess
import sys

import pytest

from fbpbench.imports import importing


@pytest.mark.parametrize("arguments", [["--help"], ["plugins"], ["dit", "--help"], ["run", "-h"]])
def test_help_and_listing_import_nothing_heavy(arguments):
    code = f"""
import sys
from fbpbench.cli import main
main({arguments}, standalone_mode=False)
assert not {{"torch", "pandas", "numpy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_garbage_is_collected_again_after_an_import_that_fails():
    with importing():
        assert not gc.isenabled()
    with pytest.raises(ImportError), importing():
        import no_such_module  # noqa: F401
    assert gc.isenabled()
