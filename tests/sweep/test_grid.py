"""Sweep files."""

from pathlib import Path

import pytest

import fbpbench
from fbpbench.api import UserError
from fbpbench.sweep.grid import read_grid


def cells(text):
    Path("grid.toml").write_bytes(text.encode())
    return read_grid(Path("grid.toml")).cells


def test_product_rows_and_exclusions():
    text = """
        backbone = ["a", "b"]
        head = ["ridge", "mlp"]
        data-dir = "faces"
        [[row]]
        backbone = "c"
        head = "mlp"
        set.head.hidden = [8, 16]
        [[exclude]]
        backbone = "a"
        head = "mlp"
        augmenter = "none"
    """
    found = [tuple(cell.values()) for cell in cells(text)]
    assert found == [
        ("a", "ridge", "faces"),
        ("b", "ridge", "faces"),
        ("b", "mlp", "faces"),
        ("c", "mlp", "faces", 8),
        ("c", "mlp", "faces", 16),
    ]
    assert cells("\ufeff" + text.replace("\n", "\r\n")) == cells(text)


def test_with_no_list_the_top_only_holds_what_rows_share():
    assert cells('seeds = 2\n[[row]]\nhead = "a"') == [{"seeds": 2, "head": "a"}]
    assert cells("seeds = 2") == [{"seeds": 2}]


@pytest.mark.parametrize(
    "text",
    [
        '[set]\n"head.a" = ["1", "2"]\ntrain.b = "3"',
        '[set.head]\na = ["1", "2"]\n[set.train]\nb = "3"',
        'set = ["head.a=1", "head.a=2", "train.b=3"]',
        'set = [{"head.a" = "1", "train.b" = "3"}, {"head.a" = "2", "train.b" = "3"}]',
        'set = [["head.a=1", "train.b=3"], ["head.a=2", "train.b=3"]]',
    ],
)
def test_ways_to_write_set(text):
    assert cells(text) == [{"head.a": "1", "train.b": "3"}, {"head.a": "2", "train.b": "3"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('backbones = ["a"]', "Did you mean 'backbone'"),
        ("backbone = []", "is empty"),
        ("", "is empty"),
        ("backbone = vit", "line 1"),
        ("head.hidden = 3", r"under \[set\]"),
        ('[set]\nhead = "mlp"', r"above \[set\]"),
        ('head = ["a", "b"]\n[[exclude]]\nhead = "c"', "matches no cell"),
        ('head = "a"\n[[exclude]]\nhead = "a"', "every cell"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(UserError, match=f"grid.toml.*{message}"):
        cells(text)


@pytest.mark.parametrize(
    "text",
    [
        "head = " + "[" * 100 + "1" + "]" * 100,
        "head = " + "[" * 50_000,
        "set = " + "{a = " * 50_000,
        "set" + ".a" * 5000 + " = 1",
        "[set" + """ . "a\\"".'b'""" * 2500 + "]",
    ],
    ids=len,
)
def test_deep_nesting_is_one_message(text):
    with pytest.raises(UserError, match=r"grid\.toml nests its lists or tables over 32 deep"):
        cells(text)


def test_a_long_list_of_decimals_is_not_taken_for_a_deep_key():
    assert len(cells(f"set.head.alpha = {[n / 8 for n in range(200)]}")) == 200


@pytest.mark.parametrize("name", ["absent.toml", "."])
def test_a_missing_file_is_the_users_error_in_python_too(name):
    with pytest.raises(UserError, match=f"Cannot read the sweep file {name}"):
        fbpbench.tune(name)
