"""The heads and the metrics, against scikit-learn and scipy."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import linear_model, metrics

from fbpbench.api import InnerSplit, Labels, Scale
from fbpbench.results.metrics import classification_metrics, regression_metrics
from fbpbench.training.scalers import RunningScaler, Standardise
from fbpbench_heads.columns import centred
from fbpbench_heads.kernel import Kernel
from fbpbench_heads.leave_out import LeastSquares, kernel_leave_out
from fbpbench_heads.ridge import Ridge

NO_SPLIT = InnerSplit(torch.arange(0), torch.arange(0))


def problem(n=120, width=6):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(n, width, generator=generator)
    return x, x[:, 0].sin() + x[:, 1] ** 2 / 2 + 0.3 * torch.randn(n, generator=generator)


def fit(head, x, y, groups=None, synthetic=0, classes=None):
    groups = torch.arange(len(y)) if groups is None else groups
    task = "regression" if classes is None else "classification"
    flags = torch.arange(len(y)) >= len(y) - synthetic
    labels = Labels(task, Scale(class_names=tuple("012")), y, classes, None, {}, flags, groups)
    torch.manual_seed(0)
    return head.fit(x, labels, NO_SPLIT, 0)


@pytest.mark.parametrize("shape", [(120, 6), (120, 200), (1300, 40)])
def test_ridge_is_scikit_learns(shape):
    x, y = problem(*shape)
    scaled = ((x - x.mean(0)) / x.std(0, correction=0)).double()
    expected = linear_model.RidgeCV(np.logspace(-2, 6, 17)).fit(scaled, y)
    fitted = fit(Ridge(), x, y)
    assert fitted.chosen["penalty"] == pytest.approx(expected.alpha_)
    assert Ridge().predict(fitted, x).numpy() == pytest.approx(expected.predict(scaled), abs=1e-5)


def test_leaving_a_group_out_equals_fitting_without_it():
    x, y = (centred(values.double()) for values in problem(30))
    groups = torch.arange(30) % 13 // 2 + (torch.arange(30) > 25) * torch.arange(30)
    errors = torch.full_like(y, torch.nan)
    for rows, found in LeastSquares.of(lambda n: x[n], y).leave_out(torch.tensor([2.0]), groups):
        errors[rows] = found[0]
    assert kernel_leave_out(x @ x.T, y, 2.0, groups).allclose(errors)
    for out in (groups == group for group in groups.unique()):
        guess = linear_model.Ridge(2.0).fit(x[~out], y[~out, 0]).predict(x[out])
        assert errors[out, 0].numpy() == pytest.approx(y[out, 0].numpy() - guess)


def test_kernel_solves_its_equations_and_beats_ridge_on_a_curve():
    x, y = problem(400)
    fitted = fit(Kernel(), x[:300], y[:300])
    scaled = (x[:300] - x[:300].mean(0)) / x[:300].std(0, correction=0)
    kernel = metrics.pairwise.rbf_kernel(scaled.double(), gamma=fitted.chosen["gamma"] / 6)
    system = np.pad(kernel + fitted.chosen["penalty"] * np.eye(300), (0, 1), constant_values=1)
    system[-1, -1] = 0  # the intercept is not penalised
    solution = np.linalg.solve(system, np.append(y[:300], 0))
    expected = kernel @ solution[:-1] + solution[-1]
    assert Kernel().predict(fitted, x[:300]).numpy() == pytest.approx(expected, abs=1e-4)

    def error(head):
        return (head.predict(fit(head, x[:300], y[:300]), x[300:]) - y[300:]).square().mean()

    assert error(Kernel()) < 0.5 * error(Ridge())
    assert error(Kernel(exact_limit=100, centres=100)) < 1.2 * error(Kernel())


def test_the_approximation_with_every_centre_is_exact():
    x, y = problem()
    exact, near = (fit(Kernel(0.3, 0.1, limit), x, y) for limit in (1000, 10))
    assert not near.chosen["exact"]
    assert Kernel().predict(near, x).numpy() == pytest.approx(
        Kernel().predict(exact, x).numpy(), abs=1e-4
    )


@pytest.mark.parametrize("head", [Ridge(), Kernel()], ids=["ridge", "kernel"])
def test_copies_do_not_flatter_the_choice(head):
    x, y = problem(width=200)
    twice = x.repeat(2, 1), y.repeat(2)
    honest = fit(head, x, y).chosen
    assert fit(head, *twice, synthetic=120).chosen == honest
    assert (
        fit(head, *twice, groups=torch.arange(120).repeat(2)).chosen["penalty"] >= honest["penalty"]
    )
    assert fit(head, *twice).chosen["penalty"] < honest["penalty"] / 10


@pytest.mark.parametrize("head", [Ridge(), Kernel()], ids=["ridge", "kernel"])
def test_a_nearly_dead_feature_cannot_swamp_a_prediction(head):
    x, y = problem(width=100)
    x[:, -1] = 0
    x[0, -1] = 1e-3
    fitted, firing = fit(head, x, y), x.clone()
    firing[:, -1] = 1
    change = head.predict(fitted, firing) - head.predict(fitted, x)
    assert change.abs().max() < y.std()
    assert head.predict(fitted, firing).std() > 0.5 * head.predict(fitted, x).std()


def test_a_trained_head_reads_nothing_further_out_than_its_training_could_lie():
    x = torch.zeros(100, 2)
    x[0] = 1e-3
    fixed, following = Standardise(x), RunningScaler(2, len(x))
    for _ in range(100):
        following(x)
    assert fixed(x).allclose((x - x.mean(0)) / x.std(0, correction=0))
    for scaler in (fixed, following.eval()):
        assert scaler(torch.tensor([[5.0, -5.0]])).tolist() == [[10, -10]]


def test_kernel_reads_classes_from_the_score():
    x, y = problem(400)
    classes = torch.bucketize(y, torch.tensor([0.0, 1.0]))
    fitted = fit(Kernel(), x[:300], y[:300], classes=classes[:300])
    assert fitted.chosen["learns"] == "scores"
    guesses = Kernel().predict(fitted, x[300:]).argmax(1)
    scores = Kernel().predict(fit(Kernel(), x[:300], y[:300]), x[300:])
    assert guesses[scores.argsort()].diff().min() == 0
    assert (guesses == classes[300:]).float().mean() > 0.65


def test_regression_metrics():
    x, y = problem()
    guess = (y + x[:, 2]).round(decimals=1)  # with ties
    assert regression_metrics(guess, y) == pytest.approx(
        {
            "pcc": stats.pearsonr(guess, y).statistic,
            "srcc": stats.spearmanr(guess, y).statistic,
            "mae": metrics.mean_absolute_error(y, guess),
            "rmse": metrics.root_mean_squared_error(y, guess),
        },
        abs=1e-5,
    )
    assert regression_metrics(torch.full((120,), 3.1), y)["pcc"] is None


def test_classification_metrics_whatever_the_order():
    rated = torch.tensor([0, 1, 1, 2, 2, 2, 2, 3, 3, 2])
    guess = torch.tensor([1, 1, 2, 2, 2, 2, 3, 3, 2, 2])
    p, r, f1, _ = metrics.precision_recall_fscore_support(
        rated, guess, average="macro", zero_division=0
    )
    expected = {"accuracy": 0.6, "macro_f1": f1, "macro_f1_pr": 2 * p * r / (p + r)}
    assert classification_metrics(guess, rated, 5) == pytest.approx(expected, abs=1e-6)
    assert classification_metrics(guess.flip(0), rated.flip(0), 5) == pytest.approx(
        expected, abs=1e-6
    )
