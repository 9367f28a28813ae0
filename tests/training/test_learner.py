"""The training loop: stopping, optimisers, schedules and crops."""

import math
from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn

import fbpbench
from fbpbench import api
from fbpbench.api import InnerSplit, Labels, Preprocess, Scale, feature_scaling
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.hardware import Hardware
from fbpbench.training import model_files
from fbpbench.training.loop.learner import BatchInput, Learner
from fbpbench.training.loop.network import FixedScaler, Network, RunningScaler
from fbpbench.training.loop.steps import take_steps
from fbpbench.training.samples.crops import Crops
from support import own_dataset, tiny

CPU = Hardware(torch.device("cpu"), "fp32")


class Weight(nn.Module):
    """Predicts one number, which starts at zero."""

    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(()))

    def forward(self, features):
        return self.value.repeat(len(features))


@dataclass(frozen=True)
class Climber(api.TrainableHead):
    """In training the gradient is always −1. In validation the loss is the absolute error."""

    def module(self, n_features, task, scale):
        return Weight()

    def loss(self, outputs, labels):
        return -outputs.mean() if outputs.requires_grad else (outputs - labels.target).abs().mean()


def climb(targets=(), halves=(), **options):
    """One batch an epoch. Adam then adds exactly the learning rate to the weight in each."""
    scores, count = torch.tensor([0.0, 0.0, *targets]), 2 + len(targets)
    labels = Labels("regression", Scale(), scores, None, None, {}, scores < 0, torch.arange(count))
    rows = InnerSplit(torch.arange(2), torch.arange(2, count))
    chosen = FinetuneOptions(**{"lr": 1, "average": False, "epochs": 30} | options)
    network = Network(nn.Identity(), nn.Identity(), Weight())

    def inputs(rows, labels, training):
        return BatchInput(torch.zeros(len(rows), 1), labels)

    learner = Learner(network, Climber(), inputs, labels, rows, chosen, CPU, halves)
    settings = {"label": "", "stage": 0, "hardware": CPU, "checkpoint": None}
    curve = take_steps(learner, chosen.epochs, stop=learner.settled, **settings)
    return learner, len(curve["step"]), float(learner.fit().arrays["head.value"])


def test_patience_stops_the_training_and_the_best_epoch_is_kept():
    learner, epochs, weight = climb([4.1], patience=3)
    assert (learner.fit().chosen, epochs, weight) == ({"epoch": 4}, 7, pytest.approx(4))


def test_without_patience_the_last_epoch_is_kept():
    learner, epochs, weight = climb([4.1], patience=None, epochs=9)
    assert (learner.fit().chosen, epochs, weight) == ({"epoch": 9}, 9, pytest.approx(9))


def test_each_half_is_predicted_at_the_epoch_that_the_other_half_chose():
    halves = torch.tensor([2, 3]), torch.tensor([4])
    learner, epochs, weight = climb([2.0, 2.0, 9.0], halves, patience=3)
    assert learner.fair.both_halves().tolist() == pytest.approx([9, 9, 2])
    assert (epochs, weight) == (12, pytest.approx(2))


def test_sgd_has_momentum():
    assert climb(optimiser="sgd", epochs=3)[2] == pytest.approx(1 + 1.9 + 2.71)


def test_the_cosine_schedule():
    rates = [(1 + math.cos(math.pi * epoch / 5)) / 2 for epoch in range(5)]
    assert climb(schedule="cosine", epochs=5)[2] == pytest.approx(sum(rates))


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"schedule": "step", "milestones": (0.5, 0.75)}, [1, 1, 0.1, 0.01]),
        ({"schedule": "step", "milestones": (0.25, 0.5), "factors": (0.1, 2)}, [1, 0.1, 2, 2]),
        ({"schedule": "linear", "warmup": 0.5}, [0, 0.5, 1, 0.5]),
        ({"schedule": "cosine", "warmup": 0.25}, [0, 1, 0.75, 0.25]),
    ],
)
def test_steps_and_warm_up(options, rates):
    assert climb(epochs=4, **options)[2] == pytest.approx(sum(rates))


def test_the_gradient_is_clipped():
    assert climb(optimiser="sgd", epochs=1, max_norm=0.25)[2] == pytest.approx(0.25)


def test_the_metric_can_choose_the_epoch_in_place_of_the_loss():
    """The absolute error is least at the median, and RMSE at the mean."""
    by_loss, by_metric = (
        climb([2.0, 2.0, 11.0], patience=2, stop_on=way) for way in ("loss", "metric")
    )
    assert (by_loss[2], by_metric[2]) == pytest.approx((2, 5))


def test_the_moving_average_of_the_weights():
    mean = 0
    for step in range(4):
        mean += 9 / (10 + step) * (step + 1 - mean)
    assert climb(average=True, epochs=4)[2] == pytest.approx(mean)


def test_training_takes_every_crop_and_its_mirror_and_testing_the_centre():
    plain = api.Encoder(nn.Identity(), Preprocess(7, (0, 0, 0), (1 / 255,) * 3), "")
    crops = Crops(plain, FinetuneOptions(), CPU.device)
    assert replace(crops, encoder=replace(plain, preprocess=Preprocess(224))).loaded_size == 256
    image = torch.arange(100, dtype=torch.uint8).view(10, 10).expand(400, 3, 10, 10)
    torch.manual_seed(0)
    varied, centre = crops.varied(image, None)[0].round(), crops.plain(image).round()
    windows = [image[0, 0, y : y + 7, x : x + 7] for y in range(4) for x in range(4)]
    expected = {tuple(w.flatten().tolist()) for w in (*windows, *(w.flip(1) for w in windows))}
    assert {tuple(crop[0].flatten().tolist()) for crop in varied} == expected
    assert centre.equal(image[:, :, 1:8, 1:8].float())
    still = replace(crops, options=FinetuneOptions(crop="centre", flip=False))
    assert still.varied(image, None)[0].round().equal(centre)
    assert replace(crops, options=FinetuneOptions(crop="none")).loaded_size == 7


def test_a_trained_head_reads_nothing_further_out_than_its_training_could_lie():
    x = torch.zeros(100, 2)
    x[0] = 1e-3
    fixed, running = FixedScaler(feature_scaling(x, x.dtype)), RunningScaler(2, len(x))
    for _ in range(100):
        running(x)
    assert fixed(x).allclose((x - x.mean(0)) / x.std(0, correction=0))
    for scaler in (fixed, running.eval()):
        assert scaler(torch.tensor([[5.0, -5.0]])).tolist() == [[10, -10]]


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_choosing_the_epoch_does_not_flatter_the_validation_score(tune, tmp_path):
    """The scores are noise, and the predictions wander from epoch to epoch. The best of many epochs
    would have a clear correlation on the images that chose it."""
    faces = own_dataset(tmp_path / "faces", count=100)
    settings = {"train.epochs": 12, "train.patience": 12, "train.lr": 0.1, "train.average": False}
    settings |= {"backbone.size": 4, "train.schedule": "constant", "train.batch_size": 8}
    options = {"dataset": "folder", "data_dir": faces, "head": "linear", "set": settings}
    result = tiny(tune=tune, seeds=2, **options)
    assert result.validation["pcc"]["mean"] < 0.1
    assert result.validation_caveats == []


def test_a_network_trained_whole_beats_the_constant_head():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(8), nn.Flatten()
    backbone = api.Encoder(nn.Sequential(*layers), Preprocess(32), "nothing")
    options = {"protocol": "official", "seeds": 1}
    settings = {"train.epochs": 20, "train.lr": 0.003}
    tuned = fbpbench.run(backbone=backbone, head="linear", tune="full", set=settings, **options)
    floor = fbpbench.run(backbone="pixels", head="constant", **options)
    assert tuned.metrics["mae"]["mean"] < 0.8 * floor.metrics["mae"]["mean"]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_whole_network_training_moves_the_backbone(task):
    options = {"backbone": "dit", "head": "linear", "tune": "full", "task": task, "protocol": "8:2"}
    runs = [tiny(**options, set={"train.backbone_lr": rate}).folder for rate in (0, 0.01)]
    models = (model_files.load_model(model_files.model_file(run, 1, 0)) for run in runs)
    still, moved = (model.fit.arrays["backbone.dit.embed.weight"] for model in models)
    assert not still.equal(moved)


def test_the_images_that_choose_the_epoch_are_not_counted_as_trained_on():
    options = {"head": "linear", "tune": "full", "protocol": "8:2"}
    stopped, whole = (tiny(**options, set={"train.patience": n}) for n in (2, None))
    (first,), (second,) = stopped.splits, whole.splits
    assert (first["n_train"], first["n_held_out"]) == (41, 7)
    assert sum(first["class_counts"]["real"].values()) == 41
    assert (second["n_train"], second["n_held_out"], whole.validation) == (48, 0, None)
    assert fbpbench.verify(stopped).n_predictions == 12
