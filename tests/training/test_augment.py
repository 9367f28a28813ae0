"""What an augmenter adds can neither leak a test image nor flatter the validation score."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from PIL import Image

from fbpbench import api
from fbpbench.api import Part, Sample, Scale
from fbpbench.training.samples.training_set import training_set
from fbpbench_datasets.folder.dataset import Folder
from support import cli, own_dataset, picture, predictions, tiny


@dataclass(frozen=True)
class Mixup(api.Augmenter):
    """It names one parent of the two, and writes to the same files at every call."""

    def plan(self, part, context):
        return api.Plan(2 * len(part.samples))

    def augment(self, part, seed, context):
        made, samples = [], 2 * list(part.samples)
        for number, row in enumerate(torch.randperm(len(samples)).tolist()):
            first, second, path = samples[number], samples[row], Path(f"mix{number}.png")
            with Image.open(first.image) as a, Image.open(second.image) as b:
                Image.blend(a, b, 0.5).save(path)
            made.append(Sample(path.name, path, (first.score + second.score) / 2, copy_of=first.id))
        return made


@dataclass(frozen=True)
class Faceless(Folder):
    has_faces = False  # spares the search for faces in thousands of mixed images


def test_mixing_two_images_does_not_flatter_validation(tmp_path):
    faces = own_dataset(tmp_path / "faces", count=200)  # its scores have nothing to do with pixels
    result = tiny(dataset=Faceless(), data_dir=faces, augmenter=Mixup(), set={"head.penalty": 10})
    assert abs(result.validation["pcc"]["mean"]) < 0.25
    assert result.validation_caveats == []
    assert result.splits[0]["n_synthetic"] == 2 * result.splits[0]["n_train"]


def test_a_sample_is_kept_out_of_the_inner_fit_for_any_of_its_parents(tmp_path):
    real = [Sample(str(n), tmp_path, score=n % 5) for n in range(70)]
    groups = {sample.id: str(int(sample.id) // 2) for sample in real}
    parents = [(str(n), str((n + 9) % 70)) for n in range(70)]
    extra = [Sample("mix", tmp_path, 1, synthetic=True, copy_of=pair) for pair in parents]
    data = training_set(Part(real, Scale((0, 4)), "regression"), extra, groups, 0)
    sources = [{groups[s.id]} for s in real] + [{groups[a], groups[b]} for a, b in parents]
    for split, rows in ((data.inner, torch.arange(140)), (data.nested, data.inner.fit)):
        validation, fit = rows[split.validation].tolist(), rows[split.fit].tolist()
        held = set().union(*(sources[row] for row in validation))
        assert len(validation) == 70 // 7
        assert max(validation) < 70
        assert fit == [row for row in rows.tolist() if not sources[row] & held]


@dataclass(frozen=True)
class Collector(api.Augmenter):
    """Adds the images of a folder, each with a score of 3."""

    folder: Path = Path()

    def plan(self, part, context):
        return api.Plan(1)

    def augment(self, part, seed, context):
        return [Sample(file.name, str(file), 3.0) for file in sorted(self.folder.iterdir())]


def test_copies_of_test_images_are_left_out_of_an_augmenters_own(tmp_path):
    faces = own_dataset(tmp_path / "faces", split=lambda n: "test" if n < 10 else "train")
    (tmp_path / "more").mkdir()
    picture(900).save("more/new.png")
    options = {"dataset": "folder", "data_dir": faces, "protocol": "official"}
    clean = tiny(augmenter=Collector(Path("more")), **options)
    picture(0).save("more/same.png")
    picture(1, size=80).save("more/resized.jpg")
    mixed = tiny(augmenter=Collector(Path("more")), **options)
    assert (mixed.splits[0]["n_synthetic"], mixed.splits[0]["augmenter"]["n_test_copies"]) == (1, 2)
    assert predictions(mixed) == predictions(clean)


@dataclass(frozen=True)
class ClassOnly(api.Augmenter):
    def plan(self, part, context):
        return api.Plan(1)

    def augment(self, part, seed, context):
        return [replace(part.samples[0], score=None, histogram=None)]


def test_a_sample_without_a_score_does_not_change_how_a_head_learns():
    result = tiny(augmenter=ClassOnly(), head="kernel", task="classification")
    assert {split["chosen"]["learns"] for split in result.splits} == {"scores"}
    with_histograms = tiny(augmenter=ClassOnly(), head="ldl", task="classification", protocol="8:2")
    assert with_histograms.splits[0]["n_synthetic"] == 1


def test_a_generator_that_saw_the_validation_images_is_said_in_the_result_and_the_table():
    grown = tiny(augmenter="omega", protocol="8:2")
    repeated = tiny(augmenter="omega", protocol="8:2", set={"augmenter.source": "resample"})
    assert "generator was trained on the validation" in grown.splits[0]["validation_caveat"]
    assert "validation score may be too high" in str(grown)
    assert repeated.splits[0]["validation_caveat"] is None
    page = Path(cli("leaderboard").stdout.split()[-1]).read_text("utf-8")
    marked = [line for line in page.splitlines() if line.startswith("|") and "(a)" in line]
    assert [grown.id[-8:] in line for line in marked] == [True]
    assert "(a) This validation score may be too high, because the augmenter's generator" in page
