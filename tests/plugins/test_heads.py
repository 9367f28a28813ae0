"""The heads, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import linear_model, metrics

from fbpbench.api import InnerSplit, Labels, Scale
from fbpbench_heads.blend import Blend, _adamw, _components, _on_levels, _principal_axes
from fbpbench_heads.kernel import Kernel
from fbpbench_heads.least_squares import LeastSquares, centred, kernel_leave_out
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


@pytest.mark.parametrize("shape", [(120, 6), (120, 200), (1300, 40), (600, 300)])
def test_ridge_is_scikit_learns(shape):
    x, y = problem(*shape)
    scaled = ((x - x.mean(0)) / x.std(0, correction=0)).double()
    expected = linear_model.RidgeCV(np.logspace(-2, 6, 17)).fit(scaled, y)
    fitted = fit(Ridge(), x, y)
    assert fitted.chosen["penalty"] == pytest.approx(expected.alpha_)
    assert Ridge().predict(fitted, x).numpy() == pytest.approx(expected.predict(scaled), abs=1e-5)


@pytest.mark.parametrize("count", [30, 301])  # the larger kernel is inverted by halves
def test_leaving_a_group_out_equals_fitting_without_it(count):
    x, y = (centred(values.double()) for values in problem(count))
    rows = torch.arange(count)
    groups = rows % 13 // 2 + (rows > count - 5) * rows
    errors = torch.full_like(y, torch.nan)
    for rows, found in LeastSquares.of(lambda n: x[n], y).leave_out(torch.tensor([2.0]), groups):
        errors[rows] = found[0]
    lower = torch.linalg.cholesky(x @ x.T + 2 * torch.eye(len(x)))
    assert kernel_leave_out(lower, y, groups).allclose(errors)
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
    solution = np.linalg.solve(system, np.pad(y[:300], (0, 1)))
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


def test_kernel_reads_classes_from_the_score():
    x, y = problem(400)
    classes = torch.bucketize(y, torch.tensor([0.0, 1.0]))
    fitted = fit(Kernel(), x[:300], y[:300], classes=classes[:300])
    assert fitted.chosen["learns"] == "scores"
    guesses = Kernel().predict(fitted, x[300:]).argmax(1)
    scores = Kernel().predict(fit(Kernel(), x[:300], y[:300]), x[300:])
    assert guesses[scores.argsort()].diff().min() == 0
    assert (guesses == classes[300:]).float().mean() > 0.65


@pytest.mark.parametrize(
    "options", [{}, {"networks": 0}, {"kernel_share": 0}, {"exact_limit": 100, "centres": 100}]
)
def test_blend_and_each_of_its_parts_learn_a_curve_on_any_scale(options):
    x, y = problem(400)

    def predicted(head, scores):
        return head.predict(fit(head, x[:300], scores[:300]), x[300:])

    own = predicted(Blend(**options), y)
    assert (own - y[300:]).square().mean() < 0.5 * (predicted(Ridge(), y) - y[300:]).square().mean()
    assert predicted(Blend(**options), 50 + 8 * y).numpy() == pytest.approx(50 + 8 * own, abs=0.2)


def test_blends_levels_keep_the_mean_of_a_histogram():
    scale, shares = Scale(ratings=tuple(range(1, 11))), torch.rand(3, 10).softmax(1)
    means = shares @ torch.arange(1.0, 11)
    labels = Labels("regression", scale, means, None, shares, {}, torch.zeros(3), torch.arange(3))
    scores, votes, levels = _on_levels(labels)
    assert levels.tolist() == [1, 2.25]
    assert (votes @ torch.arange(5.0).double()).numpy() == pytest.approx(scores.numpy(), abs=1e-5)


def test_the_components_keep_the_distances_of_new_samples():
    x = problem(60)[0].double()
    apart = torch.cdist(x, x[:40]).square()
    placed = _components(apart, _principal_axes(apart[:40]))
    assert placed.shape == (60, 6)
    assert (torch.pdist(placed) / 6**0.5).numpy() == pytest.approx(torch.pdist(x), abs=1e-3)


@pytest.mark.parametrize("constant", ["features", "scores"])
def test_blend_predicts_the_mean_if_there_is_nothing_to_learn(constant):
    x, y = problem(40)
    x, y = (0 * x, y) if constant == "features" else (x, 0 * y + 3)
    assert Blend().predict(fit(Blend(), x, y), x).numpy() == pytest.approx(float(y.mean()), abs=0.2)


def test_many_features_and_samples_go_in_stripes_with_the_same_outcome(monkeypatch):
    x, y = problem(width=50)
    whole = Kernel().predict(fit(Kernel(), x, y), x + 0.1)
    monkeypatch.setattr("fbpbench_heads.kernel._STRIPE", 16)
    assert Kernel().predict(fit(Kernel(), x, y), x + 0.1).allclose(whole, atol=1e-4)


def test_blend_factors_its_kernel_once(monkeypatch):
    sizes, cholesky = [], torch.linalg.cholesky
    monkeypatch.setattr("fbpbench_heads.blend._SEARCHED", 40)
    monkeypatch.setattr(
        torch.linalg, "cholesky", lambda m, out: sizes.append(len(m)) or cholesky(m, out=out)
    )
    fit(Blend(networks=0), *problem())
    assert sizes.count(120) == 2  # the other is the second kernel, on the predicted votes


def test_blends_optimiser_takes_the_steps_of_adamw():
    ours, theirs = (torch.linspace(-1, 2, 9).requires_grad_() for _ in range(2))
    descend, optimiser = _adamw([ours]), torch.optim.AdamW([theirs], weight_decay=0.1, fused=True)
    for rate in (0.1, 0.3, 0.2):
        descend(ours.sin().sum(), rate)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        theirs.sin().sum().backward()
        optimiser.step()
    assert ours.equal(theirs)


def test_rounding_does_not_give_blends_networks_other_inputs():
    x = problem(200, width=50)[0].double()
    apart = torch.cdist(x, x).square()

    def placed(distances):
        torch.manual_seed(0)
        return _components(apart, _principal_axes(distances))

    first = placed(apart)
    for seed in range(5):
        nudged = x + 1e-6 * torch.randn(x.shape, generator=torch.Generator().manual_seed(seed))
        assert placed(torch.cdist(nudged, nudged).square()).allclose(first, atol=0.01 * first.std())


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("options", [{}, {"exact_limit": 100, "centres": 100}])
def test_blend_fits_its_parts_side_by_side_as_it_would_in_turn(options, two_threads, monkeypatch):
    x, y = problem()
    classes = torch.bucketize(y, torch.tensor([0.0, 1.0]))
    together = fit(Blend(epochs=2, **options), x, y, classes=classes)
    assert torch.get_num_threads() == 2

    def in_turn(networks, kernels, device):
        torch.set_num_threads(1)
        weights, drawn = networks(), torch.get_rng_state()
        fitted = kernels()
        assert torch.get_rng_state().equal(drawn)  # a draw would race with the networks'
        return weights, fitted

    monkeypatch.setattr("fbpbench_heads.blend._side_by_side", in_turn)
    apart = fit(Blend(epochs=2, **options), x, y, classes=classes)
    torch.testing.assert_close(together.arrays, apart.arrays, atol=0, rtol=0)


@pytest.mark.parametrize("part", ["_mending", "_train"])
def test_a_failure_in_either_part_of_blend_gives_the_threads_back(part, two_threads, monkeypatch):
    monkeypatch.setattr(f"fbpbench_heads.blend.{part}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(Blend(epochs=1), *problem())
    assert torch.get_num_threads() == 2
