"""The Diffusion Transformer, its pre-training and its commands."""

import json
import shutil
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from PIL import Image

import layouts
from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.runner.command_context import CommandContext
from fbpbench.training.loop.steps import take_steps
from fbpbench.training.model_files import load_checkpoint
from fbpbench_dit.diffusion import add_noise, alpha_bars
from fbpbench_dit.model import Block, Components, DiT, Shape, patchify, unpatchify
from fbpbench_dit.muon import Muon
from fbpbench_dit.pretraining import Denoising, all_patches, random_windows, windows_of_every_scale
from fbpbench_dit.samples import denoise
from support import (
    TINY_DIT,
    as_flags,
    cli,
    interrupt_third_step,
    own_dataset,
    picture,
    pictures,
    predictions,
    tiny,
)
from team import in_two_processes

PRETRAIN = ["dit", "pretrain", "--preset=demo", "--device=cpu", "--precision=fp32", "--sheets=0"]
PRETRAIN += as_flags(TINY_DIT)
STRONGER = {"backbone.components": 6, "backbone.scales": "0.75,1", "backbone.cooldown": 0.5}
STRONGER |= {"backbone.window": 2}


@pytest.fixture
def corpus(tmp_path):
    return pictures(tmp_path / "corpus", [f"{n // 10:02}/{n}.png" for n in range(30)], 500)


def weights(folder):
    return torch.cat([t.flatten() for _, t in sorted(load_checkpoint(Path(folder)).state.items())])


def test_a_new_block_is_the_identity_and_a_new_model_outputs_zero():
    h = torch.randn(2, 16, 32)
    assert Block(32, 4)(h, torch.randn(2, 1, 32)).equal(h)
    output = DiT(Shape(16, 4, 2, 32, 4))(torch.randn(2, 3, 16, 16), torch.tensor([0, 999]))
    assert output.equal(torch.zeros(2, 3, 16, 16))


def test_patchify_and_unpatchify_invert_each_other():
    images = torch.randn(2, 3, 12, 12)
    tokens = patchify(images, 4)
    assert tokens[1, 5].equal(images[1, :, 4:8, 8:].permute(1, 2, 0).flatten())
    assert unpatchify(tokens, 4).equal(images)


@pytest.mark.parametrize("t", [0, 300, 999])
def test_noising_has_the_mean_and_variance_of_equation_2(t):
    alpha_bar = 1.0
    for step in range(t + 1):
        alpha_bar *= 1 - (1e-4 + (0.02 - 1e-4) * step / 999)
    noise = torch.randn(1, 3, 300, 300, generator=torch.Generator().manual_seed(0))
    noised = add_noise(torch.full_like(noise, 0.7), alpha_bars("linear")[t], noise)
    assert noised.mean().item() == pytest.approx(0.7 * alpha_bar**0.5, abs=0.01)
    assert noised.var().item() == pytest.approx(1 - alpha_bar, rel=0.02)


@pytest.mark.parametrize("noise", ["linear", "cosine"])
def test_a_perfect_denoiser_draws_its_image(noise):
    levels, image = alpha_bars(noise), torch.rand(1, 3, 8, 8) * 2 - 1

    def oracle(x, t):
        return (x - levels[t].sqrt() * image) / (1 - levels[t]).sqrt()

    assert denoise(oracle, torch.randn(1, 3, 8, 8), levels, 10).allclose(image, atol=1e-3)


def test_a_tiny_model_learns_and_can_be_sampled(corpus):
    cli(*PRETRAIN, "--corpus", corpus, "--out=model", "--set=backbone.steps=200", "--sheets=2")
    curve = json.loads(Path("model/training.json").read_text())["curve"]
    assert curve["loss"][0] > 0.9
    assert max(curve["loss"][-1], curve["held_out_loss"][-1]) < 0.4
    assert len(list(Path("model/samples").iterdir())) == 2
    cli("dit", "sample", "model", "--count=4", "--steps=5")
    with Image.open("samples.png") as sheet:
        assert sheet.size == (38, 38)


def test_the_paper_model_takes_a_step(corpus):
    settings = {"backbone.corpus": corpus, "backbone.batch_size": 1}
    dit = choose_one("backbone", "dit", "paper", settings).plugin
    workshop = CommandContext("cpu", "fp32")
    trainer = dit.job(workshop.corpus(corpus)[:2]).start(workshop)
    assert dit.shape == Shape(256, 16, 12, 768, 12)
    assert trainer.step(0)["loss"] == pytest.approx(1, abs=0.02)
    assert trainer.average.out.weight.any()


def test_a_variant_sets_the_shape_unless_overridden():
    settings = {"backbone.variant": "XL", "backbone.depth": 3}
    assert choose_one("backbone", "dit", "small", settings).plugin.shape == Shape(
        64, 4, 3, 1152, 16, 24
    )


def test_a_window_is_a_square_that_keeps_its_place_in_the_image():
    places = random_windows(200, 2, 4, torch.device("cpu"))
    assert set(places[:, 0].tolist()) == {0, 1, 2, 4, 5, 6, 8, 9, 10}
    assert (places - places[:, :1]).unique(dim=0).tolist() == [[0, 1, 4, 5]]
    model, image, t = DiT(Shape(16, 4, 1, 8, 2)), torch.randn(1, 3, 16, 16), torch.tensor([5])
    tokens = model.begin(image[..., 4:12, 8:], t, torch.tensor([[6, 7, 10, 11]]))[0]
    assert tokens.allclose(model.begin(image, t)[0][:, [6, 7, 10, 11]], atol=1e-6)


def test_the_small_read_out_ignores_the_border_and_is_the_same_for_a_mirror_image():
    module = choose_one("backbone", "dit", "small", {}).plugin.build().module
    image = torch.randn(1, 3, 64, 64)
    framed, marked = torch.zeros_like(image), image.clone()
    framed[..., 8:56, 8:56], marked[..., 8, 55] = image[..., 8:56, 8:56], 9
    features = module(image)
    assert features.shape == (1, 512 * 6 * 3)
    assert module(framed).equal(features)
    assert module(image.flip(3)).equal(features)
    assert not module(marked).allclose(features)


def test_components_are_half_whitened_and_keep_the_total_variance():
    signs = torch.tensor([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    images = (signs * torch.tensor([1.0, 9.0, 4.0]) + 2).T.reshape(1, 3, 2, 2)
    components = Components(patch=1, count=2)
    components.fit(patchify(images, 1)[0])
    latents = components(images)
    # The variances 81, 16 and 1 add up to 98, which the first two share as 9 to 4.
    spreads = torch.tensor([98 * 9 / 13, 98 * 4 / 13]).sqrt()
    assert patchify(latents, 1)[0].allclose(signs[:, 1:] * spreads)
    restored = components.images(latents)
    assert restored[:, 1:].allclose(images[:, 1:])
    assert restored[:, 0].allclose(torch.tensor(2.0))


def test_the_components_of_blank_images_are_finite():
    components = Components(patch=2, count=12)
    components.fit(torch.ones(5, 12))
    assert components(torch.zeros(1, 3, 2, 2)).isfinite().all()


def test_a_window_of_any_scale_has_the_tokens_that_the_read_out_sees():
    shape = Shape(16, 4, 1, 8, 2, components=5, scales=(0.75, 1))
    places = windows_of_every_scale(400, 2, shape, torch.device("cpu"))
    large = [[n, n + 1, n + 4, n + 5] for n in (0, 1, 2, 4, 5, 6, 8, 9, 10)]
    small = [[n, n + 1, n + 3, n + 4] for n in (16, 17, 19, 20)]
    assert places.unique(dim=0).tolist() == large + small
    model, image, t = DiT(shape), torch.randn(1, 3, 16, 16), torch.tensor([5])
    window = unpatchify(all_patches(image, shape)[:, small[3]], 4)
    tokens = model.begin(model.latents(window), t, torch.tensor(small[3:]))[0]
    whole = model.begin(model.latents(shape.resized(image, 3)), t)[0]
    assert tokens.allclose(whole[:, [4, 5, 7, 8]], atol=1e-5)


def test_the_read_out_joins_every_scale_and_block():
    settings = {"backbone.size": 96, "backbone.scales": "0.667,1", "backbone.block": "2,4"}
    module = choose_one("backbone", "dit", "small", settings).plugin.build().module
    parts = module(torch.randn(1, 3, 96, 96)).view(4, 512 * 6 * 3)
    assert module.dit.shape.grids == [24, 16]
    assert len(parts.unique(dim=0)) == 4


@pytest.mark.parametrize(
    ("cooldown", "rates"), [(0, [3, 6, 6, 6, 6, 6]), (0.5, [3, 6, 6, 6, 4, 2])]
)
def test_the_rate_rises_and_then_falls_over_the_cooldown(cooldown, rates, corpus):
    given = {"steps": 6, "warmup": 1, "lr": 6e-3, "cooldown": cooldown}
    settings = TINY_DIT | {f"backbone.{key}": value for key, value in given.items()}
    workshop = CommandContext("cpu", "fp32")
    dit = choose_one("backbone", "dit", "demo", settings).plugin
    trainer = dit.job(workshop.corpus(corpus)).start(workshop)
    for index, rate in enumerate(rates):
        trainer.step(index)
        assert trainer.optimisers["optimiser"].param_groups[0]["lr"] == pytest.approx(rate / 1000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"components": 49}, "over a patch's 48 values"),
        ({"scales": "1,2"}, "at most 1"),
        ({"scales": []}, "at least one scale"),
        ({"datasets": "omi", "pretrained": False}, "would ignore the corpus"),
    ],
)
def test_options_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        choose_one("backbone", "dit", "small", {f"backbone.{k}": v for k, v in settings.items()})


@pytest.mark.parametrize("settings", [{}, STRONGER | {"backbone.optimiser": "muon"}])
def test_a_resumed_command_ends_with_the_same_weights(settings, corpus, monkeypatch):
    command = *PRETRAIN, *as_flags(settings), "--corpus", corpus
    cli(*command, "--out=unbroken")
    taken = interrupt_third_step(Denoising, monkeypatch)
    command += ("--out=model",)
    cli(*command, fails=True)
    assert "other options" in cli(*command, "--set=backbone.lr=0.1", fails=True).stderr
    resume = Path("model/resume.safetensors")
    whole = resume.read_bytes()
    resume.write_bytes(whole[:-9])
    assert "is damaged" in cli(*command, fails=True).stderr
    resume.write_bytes(whole)
    cli(*command)
    assert taken == [0, 1, 2, 2, 3]
    assert weights("model").equal(weights("unbroken"))


def test_no_command_writes_over_a_file_of_another_kind(corpus):
    cli(*PRETRAIN, "--corpus", corpus, "--out=model")
    Path("mine").mkdir()
    Path("mine/training.json").write_text('{"notes": "mine"}')
    sample = "dit", "sample", "model", "--count=1", "--steps=1", "--out"
    for command, file in (
        ((*sample, "model/model.safetensors"), Path("model/model.safetensors")),
        ((*sample, corpus / "00/1.png"), corpus / "00/1.png"),
        ((*PRETRAIN, "--corpus", corpus, "--out=mine"), Path("mine/training.json")),
    ):
        before = file.read_bytes()
        assert "another --out" in cli(*command, fails=True).stderr
        assert file.read_bytes() == before
    cli(*sample, "sheet.png"), cli(*sample, "sheet.png")


def test_a_folder_does_not_pass_off_a_model_of_other_training_code(corpus, monkeypatch):
    cli(*PRETRAIN, "--corpus", corpus, "--out=model")
    monkeypatch.setattr("fbpbench_dit.pretraining.average_decay", lambda step: 0.5)
    assert (
        "other training code"
        in cli(*PRETRAIN, "--corpus", corpus, "--out=model", fails=True).stderr
    )


def test_accumulation_and_packaging_do_not_change_the_model(corpus):
    cli(*PRETRAIN, "--corpus", corpus, "--out=plain")
    cli(*PRETRAIN, "--corpus", corpus, "--out=pieces", "--set=backbone.accumulate=3")
    assert (weights("pieces") - weights("plain")).abs().mean() < 1e-7
    (corpus / "00" / "._1.png").write_bytes(b"litter")
    (corpus / "broken.png").write_bytes((corpus / "00" / "1.png").read_bytes()[:200])
    outcome = cli(
        *PRETRAIN, "--corpus", shutil.make_archive("faces", "zip", corpus), "--out=zipped"
    )
    assert "Skipping 1 unreadable" in outcome.stderr
    assert "broken.png" in outcome.stderr
    assert weights("zipped").equal(weights("plain"))


def test_two_processes_end_with_equal_weights(corpus):
    command = *PRETRAIN, *as_flags(STRONGER), "--corpus", corpus
    in_two_processes(Denoising, *command, "--out=team", "--set=backbone.accumulate=2")
    cli(*command, "--out=alone")
    assert (weights("team") - weights("alone")).abs().mean() < 1e-7


def test_a_corpus_loses_the_evaluated_images_and_trains_once(corpus, tmp_path, cold):
    cache = cold()
    data = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces"), "backbone": "dit"}
    clean = tiny(set={"backbone.corpus": corpus}, **data)
    shutil.copy(tmp_path / "faces" / "000.png", corpus / "copy.png")
    picture(1, size=80).save(corpus / "resized.jpg")
    mixed = tiny(set={"backbone.corpus": corpus}, **data)
    assert mixed.record["data"]["corpora"] == {
        "corpus": {"n_images": 30, "n_unreadable": 0, "n_left_out": 2}
    }
    assert predictions(mixed) == predictions(clean)
    assert len(list(cache.glob("*/models/*"))) == 1


def test_other_datasets_train_one_model_that_a_command_can_train_too(tmp_path, monkeypatch, cold):
    cache = cold()
    settings = STRONGER | {"backbone.datasets": "mebeauty,omi"}
    data = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces"), "backbone": "dit"}
    exact = settings | {"backbone.corpus": None, "train.precision": "fp32"}
    monkeypatch.setenv("FBPBENCH_DATA", str(tmp_path / "data"))
    with pytest.raises(UserError, match=r"backbone\.datasets names mebeauty"):
        tiny(set=exact, **data)
    assert "Give --corpus" in cli(*PRETRAIN, "--out=model", fails=True).stderr
    layouts.mebeauty(tmp_path / "data")
    layouts.omi(tmp_path / "data")
    result = tiny(set=exact, **data)
    counts = {name: each["n_images"] for name, each in result.record["data"]["auxiliary"].items()}
    assert counts.keys() == {"mebeauty", "omi"}
    assert str(tmp_path) not in json.dumps(result.record)
    assert len(list(cache.glob("*/models/*"))) == 1

    cli(*PRETRAIN, *as_flags(settings), "--out=model", "--exclude", data["data_dir"])
    assert load_checkpoint(Path("model")).note["n_images"] == sum(counts.values())
    again = tiny(set=STRONGER | {"backbone.checkpoint": "model", "train.precision": "fp32"}, **data)
    assert predictions(again) == predictions(result)
    cli("dit", "sample", "model", "--count=4", "--steps=2")
    with Image.open("samples.png") as sheet:
        assert sheet.size == (38, 38)
    shutil.rmtree(tmp_path / "data")
    cli("predict", result.folder, data["data_dir"])


def test_a_checkpoint_that_saw_a_test_image_is_refused(corpus, tmp_path):
    faces = own_dataset(tmp_path / "faces")
    picture(7, size=80).save(corpus / "resized.jpg")

    def run(**settings):
        given = {f"backbone.{key}": value for key, value in settings.items()}
        return tiny(
            dataset="folder",
            data_dir=faces,
            backbone="dit",
            set=given | {"train.precision": "fp32"},
        )

    cli(*PRETRAIN, "--corpus", corpus, "--out=leaky")
    with pytest.raises(UserError, match=r"(?s)1 of the test images.*007\.png"):
        run(checkpoint="leaky")
    cli(*PRETRAIN, "--corpus", corpus, "--out=clean", "--exclude", faces)
    result = run(checkpoint="clean/model.safetensors")
    assert predictions(result) == predictions(run(corpus=corpus))
    shutil.rmtree("clean")
    cli("predict", result.folder, faces)


def test_a_checkpoint_brings_its_shape_and_a_bad_one_is_refused(corpus):
    cli(*PRETRAIN, "--corpus", corpus, "--out=model")
    run = "run", "--head=ridge", "--preset=paper", "--set=backbone.checkpoint=model"
    assert "backbone.width=64" in cli(*run, "--set=dataset.n_samples=30").stdout
    assert "does not fit the checkpoint" in cli(*run, "--set=backbone.variant=S", fails=True).stderr
    file = Path("model/model.safetensors")
    whole = file.read_bytes()
    for damaged in (whole[:100], whole[:-1] + b"\x42" if whole[-1] != 0x42 else whole[:-1], b""):
        file.write_bytes(damaged)
        for command in (run, ("dit", "sample", "model")):
            assert "damaged" in cli(*command, fails=True).stderr


def test_the_long_recipe_has_an_untrained_control_of_the_same_shape():
    def backbone(**settings):
        given = {f"backbone.{key}": value for key, value in settings.items()}
        request = Request(method="diff-fbp-long", dataset="scut-fbp5500", set=given)
        return resolve(request).backbone.members[0].plugin

    trained, untrained = backbone(), backbone(pretrained=False)
    assert (trained.corpus, trained.datasets) == (None, ("mebeauty", "omi"))
    assert (untrained.shape, untrained.datasets) == (trained.shape, None)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0), ("fp32", 2e-3)])
def test_muon_takes_the_steps_of_torchs_own(precision, tolerance):
    ours = [torch.zeros(shape, requires_grad=True) for shape in ((24, 8), (8, 32))]
    theirs = deepcopy(ours)
    muon = Muon(ours, CommandContext("cpu", precision).autocast)
    muon.param_groups[0]["lr"] = 0.01
    model = torch.optim.Muon(theirs, 0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = second.grad = torch.randn_like(first)
        muon.step()
        model.step()
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


def test_other_patches_do_without_the_presets_components():
    assert choose_one("backbone", "dit", "small", {"backbone.patch": 2}).plugin.components is None


def test_a_checkpoint_keeps_the_gradient_scale(corpus, tmp_path):
    workshop = CommandContext("cpu", "fp16")
    job = choose_one("backbone", "dit", "demo", TINY_DIT).plugin.job(workshop.corpus(corpus))
    first, second = job.start(workshop), job.start(workshop)
    first.scaler.load_state_dict(first.scaler.state_dict() | {"scale": 128.0})
    given = {"label": "", "stage": 0, "hardware": workshop.hardware, "save_last": True}
    for trainer in (first, second):
        take_steps(trainer, 2, checkpoint=tmp_path / "checkpoint", **given)
    state = second.scaler.state_dict()
    assert (state["scale"], state["_growth_tracker"]) == (128, 2)
