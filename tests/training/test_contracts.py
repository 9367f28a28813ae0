"""What heads, backbones and augmenters may do beyond the plainest form of their contracts."""

import math
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import fbpbench
from fbpbench import api
from fbpbench.api import Labels, Sample, Scale, UserError
from fbpbench.hardware import Hardware
from fbpbench.results.statistics.metrics import score_distribution
from fbpbench_vision.transforms import Mixup
from networks import Attentive, small_network
from support import own_dataset, predictions, tiny

ONE = {"protocol": "8:2"}
WHOLE = ONE | {"backbone": small_network(), "head": "linear", "tune": "full"}
SEEN = []


@dataclass(frozen=True)
class Pairs(api.TrainableHead):
    """Pairs each face with the next of the same hair."""

    def module(self, n_features, task, scale):
        SEEN.append(dict(scale.subgroups))
        return nn.Sequential(nn.Linear(n_features, 1), nn.Flatten(0))

    def prepare(self, module, labels):
        module[0].bias.data.fill_(labels.target.mean())

    def batches(self, labels, size, epoch):
        return [(labels.subgroups["hair"] == code).nonzero()[:2, 0] for code in (0, 1)]

    def terms(self, batch):
        assert batch.module(batch.features).equal(batch.outputs)
        if batch.module.training:
            assert len(batch.labels.subgroups["hair"].unique()) == 1
        error = (batch.outputs - batch.labels.target).square().mean()
        return {"error": error, "epoch": torch.tensor(batch.epoch.number / batch.epoch.total)}


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_a_head_chooses_its_batches_and_names_its_terms(tune):
    SEEN.clear()
    settings = {"train.epochs": 2, "train.stop_on": "metric"}
    curve = tiny(**WHOLE | {"head": Pairs(), "tune": tune}, set=settings).splits[0]["curve"]
    assert curve["epoch"] == [0.5, 1]
    assert curve["loss"] == pytest.approx(np.add(curve["error"], curve["epoch"]), rel=1e-4)
    assert SEEN[0] == SEEN[-1] == {"hair": ("long", "short")}


def test_a_subgroup_has_the_same_code_whichever_image_comes_first(tmp_path):
    @dataclass(frozen=True)
    class Codes(api.FittedHead):
        def fit(self, features, labels, inner, seed):
            women = labels.subgroups["gender"] == labels.scale.subgroups["gender"].index("female")
            return api.Fit({}, {"women": labels.target[women].unique().tolist()})

        def predict(self, fit, features):
            return torch.full((len(features),), 3.0)

    columns = {
        "gender": lambda n: "female" if n % 3 else "male",
        "score": lambda n: 4 if n % 3 else 2,
    }
    result = tiny(
        dataset="folder", data_dir=own_dataset(tmp_path / "faces", **columns), head=Codes()
    )
    assert [split["chosen"] for split in result.splits] == [{"women": [4]}] * 5


@pytest.mark.parametrize(
    ("member", "given", "message"),
    [
        ("batches", [torch.tensor([0, 999])], "a row outside"),
        ("batches", [torch.tensor([0, -1])], "a row outside"),
        ("batches", [], "a list of tensors"),
        ("terms", {"error": torch.ones(3)}, "holds one number"),
        ("terms", torch.ones(()), "a dictionary"),
        ("terms", {"step": torch.ones(())}, "called 'step'"),
        ("distribution", torch.ones(2, 2), "as its distribution"),
    ],
)
def test_a_heads_mistakes_are_named(member, given, message):
    faulty = type("Faulty", (Pairs,), {member: lambda *arguments: given})
    with pytest.raises(UserError, match=message):
        tiny(head=faulty(), set={"train.epochs": 1, "train.stop_on": "metric"}, **ONE)


def test_a_head_needs_a_loss_or_terms():
    with pytest.raises(UserError, match="lacks: loss or terms"):
        tiny(head=type("Bare", (api.TrainableHead,), {"module": Pairs.module})())


def test_the_measures_of_a_distribution():
    """The head learnt only the ratings 2 and 3."""
    test = [Sample("a", None, histogram=(0, 0.5, 0.5)), Sample("b", None, histogram=(0, 1, 0))]
    predicted, scale = np.array([[0.25, 0.75], [0.5, 0.5]]), Scale(ratings=(1, 2, 3))
    kl = (0.5 * math.log(2) + 0.5 * math.log(2 / 3) + math.log(2)) / 2
    assert score_distribution(predicted, Scale(ratings=(2, 3)), test, scale) == pytest.approx(
        {"kl": kl, "chebyshev": (0.25 + 0.5) / 2, "intersection": (0.75 + 0.5) / 2}
    )


def test_a_distribution_is_scored_unless_the_test_part_is_tiny():
    result = tiny(head="ldl", **ONE)
    assert 0.4 < result.distribution["intersection"]["mean"] < 1
    assert "KL" in str(result)
    assert "distributions" in str(fbpbench.verify(result))
    assert fbpbench.table()["kl_mean"].item() == pytest.approx(result.distribution["kl"]["mean"])
    assert tiny(head="ldl", set={"dataset.n_samples": 30}, **ONE).distribution is None


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_a_backbone_reads_attributes_and_the_run_says_so(tune, tmp_path):
    """The images are noise, so only the attribute can give the score. The second dataset has the
    same images, whose cached features must not be used again."""
    options = ONE | {"backbone": [Attentive(), "pixels"], "tune": tune, "set": {"pixels.size": 1}}
    if tune == "full":
        options["set"] |= {"train.epochs": 10, "train.lr": 0.05}
        options["head"] = "linear"
    options["set"]["dataset.subgroups"] = "hair"
    for period in (2, 3):
        hair = {"hair": lambda n, p=period: "long" if n % p else "short"}
        score = {"score": lambda n, p=period: 4 if n % p else 2}
        faces = own_dataset(tmp_path / f"faces{period}", 60, **hair, **score)
        result = tiny(dataset="folder", data_dir=faces, **options)
        assert result.metrics["pcc"]["mean"] > 0.8
    assert "(given hair)" in str(result)
    with pytest.raises(UserError, match="reads each face's hair, so it cannot score"):
        fbpbench.predict(result, faces / "000.png")


def test_a_backbone_is_refused_on_data_without_its_inputs(faces):
    with pytest.raises(UserError, match="no such subgroups"):
        tiny(dataset="folder", data_dir=faces, backbone=Attentive())
    with pytest.raises(UserError, match="60 of this dataset's images have none"):
        tiny(backbone="geometry")


@pytest.mark.parametrize("seed", range(4))
def test_mixup_mixes_the_labels_as_it_does_the_images(seed):
    rows, scale = torch.arange(4), Scale((0, 1), tuple("abcd"))
    labels = Labels("classification", scale, rows / 3, rows, torch.eye(4), {}, rows < 0, rows)
    torch.manual_seed(seed)
    images, mixed = Mixup(alpha=2).transform(torch.eye(4).view(4, 1, 2, 2).clone(), labels)
    shares = images.flatten(1)
    assert 0.5 <= shares.diag().min() < 1
    assert mixed.target.allclose(shares)
    assert mixed.histograms.allclose(shares)
    assert mixed.scores.allclose(shares @ labels.scores)
    assert mixed.classes.equal(rows)
    assert mixed.synthetic.all()


def test_augmenters_chain():
    settings = {"augmenter.source": "resample", "mixup.alpha": 1}
    plain = tiny(**WHOLE)
    added = tiny(augmenter="omega", set={"augmenter.source": "resample"}, **WHOLE)
    both = tiny(augmenter="omega+mixup", set=settings, **WHOLE)
    assert both.splits[0]["n_synthetic"] == added.splits[0]["n_synthetic"] > 0
    assert predictions(both) != predictions(added)
    assert {"augmenter.source", "augmenter.mixup.alpha"} <= set(both.departures)
    assert "departures" not in str(fbpbench.verify(both))
    assert fbpbench.table().set_index("run")["twin"][both.id] == plain.id


@dataclass(frozen=True)
class Shrinks(api.BatchAugmenter):
    def transform(self, images, labels):
        return images[1:], labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augmenter": "mixup", "tune": "frozen"}, "Add --tune full"),
        ({"augmenter": "mixup+omega"}, "must come first"),
        ({"augmenter": "mixup+mixup"}, "an augmenter twice"),
        ({"augmenter": Shrinks()}, "must return two things"),
    ],
)
def test_chains_that_cannot_work(options, message):
    with pytest.raises(UserError, match=message):
        tiny(**WHOLE | options)


def test_numpy_and_random_are_seeded_for_a_stage_and_then_put_back():
    def draw():
        return np.random.rand(), random.random()

    def staged(stage):
        with Hardware(torch.device("cpu"), "fp32").seeded(stage):
            return draw()

    states = np.random.get_state(), random.getstate()
    expected = draw()
    np.random.set_state(states[0])
    random.setstate(states[1])
    first, again, other = staged("a"), staged("a"), staged("b")
    assert first == again
    assert set(first).isdisjoint(other)
    assert draw() == expected
