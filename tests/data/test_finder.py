"""Listed names and the files that they mean."""

import pytest

from fbpbench.data.reading.names import ImageFinder


def finder(tmp_path, files, pattern=None):
    for name in files.split():
        (tmp_path / "faces" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "faces" / name).touch()
    return ImageFinder(tmp_path / "faces", pattern, print)


def found(find, names):
    images = find.all(names.split()).values()
    shown = ("-" if isinstance(i, LookupError) else i.relative_to(find.folder) for i in images)
    return " ".join(str(name).replace("\\", "/") for name in shown)


@pytest.mark.parametrize(
    ("files", "names", "expected"),
    [
        # A missing file never takes the place of its namesake.
        ("a.jpg x.jpg batch2/b.jpg", "batch2/x.jpg", "-"),
        ("a.jpg x.jpg", "a.jpg batch2/x.jpg", "a.jpg -"),
        ("x.jpg", "x.jpg batch2/x.jpg", "x.jpg -"),
        ("x.jpg", "batch1/x.jpg batch2/x.jpg", "- -"),
        ("a.jpg x.jpg", "/old/a.jpg /old/batch2/x.jpg", "a.jpg -"),
        ("b1/a.jpg b1/x.jpg", "/old/b1/a.jpg /old/b2/x.jpg", "b1/a.jpg -"),
        ("a.jpg", "a.jpg a.png", "a.jpg -"),
        ("007.jpg", "007 7", "007.jpg -"),
        ("a.jpg a.png", "a.bmp a", "- -"),
        # Another machine's prefix, a URL, another extension, or zeros that a spreadsheet dropped.
        ("a.jpg b.jpg", "data/img/a.jpg data/img/b.jpg", "a.jpg b.jpg"),
        ("a.jpg b.jpg", "a.jpg faces/b.jpg", "a.jpg b.jpg"),
        ("new/a.jpg new/b.jpg", r"C:\old\a.jpg ../old/b.jpg", "new/a.jpg new/b.jpg"),
        ("f/1.jpg m/1.jpg", "/old/f/1.jpg /old/m/1.jpg", "f/1.jpg m/1.jpg"),
        ("é.jpg", "https://example.org/s/%C3%A9.jpg?raw=1", "é.jpg"),
        ("a.jpg 007.jpg", "a.bmp 7", "a.jpg 007.jpg"),
        ("a.jpg A.JPG.png sub/a.jpg", "a.jpg", "a.jpg"),
    ],
)
def test_names(files, names, expected, tmp_path):
    assert found(finder(tmp_path, files), names) == expected


@pytest.mark.parametrize(
    ("pattern", "files", "names", "expected"),
    [
        ("SET-{}.jpg", "p/SET-1.jpg p/SET-11.jpg", "1 11 2", "p/SET-1.jpg p/SET-11.jpg -"),
        ("*{}*", "SET-1_a.jpg SET-11_a.jpg", "1", "SET-1_a.jpg"),
        ("{}_*.jpg", "001_a.jpg 002_a.jpg 002_b.jpg", "1 002", "001_a.jpg -"),
        ("{}/front", "p1/front.png p1/side.png", "P1", "p1/front.png"),
    ],
)
def test_patterns(pattern, files, names, expected, tmp_path):
    assert found(finder(tmp_path, files, pattern), names) == expected


def test_a_single_name_is_not_taken_from_another_folder(tmp_path):
    find = finder(tmp_path, "x.jpg batch2/b.jpg")
    assert find("old/x.jpg").name == "x.jpg"
    with pytest.raises(LookupError, match="no such image"):
        find("batch2/x.jpg")
