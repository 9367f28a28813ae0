"""Balanced accuracy, and the two controls that favour rare classes."""

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, recall_score
from torch.nn.functional import cross_entropy

import fbpbench
from fbpbench import api
from fbpbench.api import UserError
from fbpbench_heads.neural import Linear, ScaledOutput
from support import ROOT, tiny

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes")


def rated_and_predicted(result, **options):
    labels = fbpbench.splits("demo", task="classification", labels=True, **options)
    both = result.predictions.merge(labels, on="image")
    return both["class"], both["prediction"]


def test_balanced_accuracy_and_recalls_are_scikit_learns():
    size = {"set": {"dataset.n_samples": 200}, "protocol": "8:2"}
    result = tiny(task="classification", **size)
    rated, predicted = rated_and_predicted(result, **size)
    expected = balanced_accuracy_score(rated, predicted)
    assert result.metrics["balanced_accuracy"]["mean"] == pytest.approx(expected)
    each = recall_score(rated, predicted, labels=list(result.recalls), average=None)
    assert list(result.recalls.values()) == pytest.approx(list(each))


def test_an_earlier_result_gets_it_from_its_confusion_matrix():
    result = fbpbench.load(ROOT / "tests/fixtures/0.1.0/runs/kernel-classes")
    assert "balanced_accuracy" not in result.record["metrics"]
    pair = rated_and_predicted(result, set={"dataset.n_samples": 60})
    expected = balanced_accuracy_score(*pair)
    assert result.metrics["balanced_accuracy"]["mean"] == pytest.approx(expected)


def batch_for(head):
    classes, scale = torch.tensor([0] * 9 + [1] * 2), api.Scale(class_names=("a", "b"))
    labels = api.Labels("classification", scale, None, classes, None, {}, classes < 0, classes)
    module, features = head.module(3, "classification", scale), torch.rand(11, 3)
    head.prepare(module, labels)
    return api.Batch(features, module.eval()(features), labels, module, api.Epoch(1, 1))


def test_full_weights_give_each_class_the_same_part_in_the_loss():
    batch = batch_for(head := Linear(class_weights=1))
    shares = ScaledOutput.of(batch.module).centre.exp()
    each = cross_entropy(batch.outputs, batch.labels.classes, reduction="none")
    expected = (each / shares[batch.labels.classes] / 2).mean()
    assert head.terms(batch)["loss"].item() == pytest.approx(expected.item())


def test_the_adjustment_takes_the_shares_out_of_the_predictions_and_leaves_the_loss():
    plain, adjusted = batch_for(Linear()), batch_for(head := Linear(logit_adjustment=1))
    assert np.allclose(adjusted.outputs.detach().softmax(1), 0.5)
    assert head.terms(adjusted)["loss"].item() == pytest.approx(
        Linear().terms(plain)["loss"].item()
    )


@pytest.mark.parametrize("head", ["mlp", "ldl", "attention"])
def test_the_controls_change_a_classifier_and_refuse_a_regression(head):
    options = {
        "head": head,
        "protocol": "8:2",
        "set": {"head.logit_adjustment": 2, "head.class_weights": 1},
    }
    favoured = tiny(task="classification", **options).predictions["prediction"]
    plain = tiny(task="classification", head=head, protocol="8:2").predictions["prediction"]
    assert favoured.isin(["0", "4"]).sum() > plain.isin(["0", "4"]).sum()
    with pytest.raises(UserError, match="need --task classification"):
        tiny(**options)
