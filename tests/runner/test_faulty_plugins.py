"""A plugin's fault is reported as one message, under that plugin's name."""

import pytest

import guests
from fbpbench.api import UserError
from support import tiny


@pytest.mark.parametrize("tune", ["frozen", "full"])
@pytest.mark.parametrize(
    ("forward", "fault"),
    [
        ("x.flatten(1) * float('nan')", "returned NaN"),
        ("x", "returned the shape"),
        ("x.flatten(1) @ torch.ones(5, 5)", "failed: RuntimeError"),
        ("x.new_empty(2**60)", "needs more memory"),
    ],
)
def test_a_faulty_backbone_is_named(forward, fault, tune, site):
    guests.backbone(site, forward)
    with pytest.raises(UserError, match=f"The backbone 'net' {fault}"):
        tiny(backbone="net", head="linear", tune=tune)


@pytest.mark.parametrize(
    ("output", "fault"),
    [("features[:, 0] / 0 * 0", "NaN"), ("features[:, :1]", "the shape"), ("[1.0]", "a list")],
)
def test_a_faulty_head_is_named(output, fault, site):
    source = f"""
        @dataclass(frozen=True)
        class Plugin(api.FittedHead):
            def fit(self, features, labels, inner, seed): return api.Fit({{}})
            def predict(self, fit, features): return {output}
    """
    site.plugin("head", "own", source)
    with pytest.raises(UserError, match=f"The head 'own' returned {fault}"):
        tiny(head="own")


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_a_loss_of_nan_names_the_head(tune, site):
    guests.trainable_head(site, loss="outputs.mean() * float('nan')")
    with pytest.raises(UserError, match=r"head 'own'.* is nan"):
        tiny(head="own", tune=tune)


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_predictions_far_off_the_scale_make_no_result(tune, tmp_path):
    with pytest.raises(UserError, match=r"'mlp' diverged.*scale of 1 to 5.*train\.lr"):
        tiny(head="mlp", tune=tune, set={"train.lr": 100})
    assert not list(tmp_path.glob("results/*/result.json"))


def test_an_augmenter_with_a_wrong_label_is_named(site):
    source = """
        @dataclass(frozen=True)
        class Plugin(api.Augmenter):
            def plan(self, part, context): return api.Plan(1)
            def augment(self, part, seed, context):
                return [replace(part.samples[0], score=float("nan"))]
    """
    site.plugin("augmenter", "own", source)
    with pytest.raises(UserError, match=r"The augmenter 'own' returned .* nan"):
        tiny(augmenter="own")
