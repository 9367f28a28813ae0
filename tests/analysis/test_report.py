"""`report`."""

from html.parser import HTMLParser
from pathlib import Path

import fbpbench
from fbpbench.api import Exhibit
from records import edited
from runs import EDGES, on
from support import cli, own_dataset, tiny


class Page(HTMLParser):
    def __init__(self, run, *arguments):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(cli("report", run, *arguments).stdout.strip()).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    faces = own_dataset(tmp_path / "faces", count=150, gender=lambda n: ("<b>f", "m")[n % 2])
    name = "=a|b <script>_5%"
    run = on(faces, backbone="dit", augmenter="omega", head="mlp", name=name, set=EDGES).folder
    page = Page(run, "--data-dir", faces)
    assert name in page.text
    assert "<b>f" in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 6  # scores, head, DiT, GAN, class counts, samples
    assert all(source.startswith("data:image/png") for source in sources)
    assert "needs the labels" in Page(run).text
    odd = EDGES | {"dataset.class_names": r"$\bad{$,b,c"}
    assert "Confusion matrix" in Page(on(faces, task="classification", set=odd).folder).text


def test_the_report_of_an_installed_run_goes_in_the_current_folder():
    path = Path(cli("report", "reference:clip-fast").stdout.strip())
    assert path.resolve().parent == Path.cwd()
    assert "scut-fbp5500" in path.read_text("utf-8")


def test_what_a_plugin_exhibits_is_shown_as_text():
    run = tiny(protocol="8:2")
    exhibit = Exhibit("<Sizes>", [["Kind", "Count"], ["<b>", "17"]], "../secret", "A & B.")
    edited(run, lambda record: record["splits"][0]["augmenter"].update(exhibit.record()))
    page = fbpbench.report(run).read_text("utf-8")
    assert "<h3>&lt;Sizes&gt;</h3>" in page
    assert '<td>&lt;b&gt;</td><td class="number">17</td>' in page
    assert "<p>A &amp; B.</p>" in page
    assert "not in this machine's cache" in page
