"""Backbones from timm and open_clip."""

import json
import subprocess
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import open_clip
import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import save_file

from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.data.faces import detection
from fbpbench.testing import check_plugin
from fbpbench_gan.perception import Vgg
from fbpbench_vision import clip
from fbpbench_vision.clip import Clip, OpenClip
from fbpbench_vision.timm_models import Timm
from support import cli, picture, predictions, tiny

SMALL = {"backbone.size": 32, "dataset.n_samples": 25}
SMALL_VIT = {"backbone.model": "test_vit", "backbone.size": 32}
OPEN_CLIP = {"backbone.model": "ViT-S-32-alt", "backbone.size": 32, "backbone.pretrained": False}
RANDOM = {"backbone.pretrained": False}


def built(name, settings):
    torch.manual_seed(0)
    return choose_one("backbone", name, "demo", settings).plugin.build()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("alexnet", RANDOM | {"backbone.size": 64}),
        ("mobilevit", RANDOM),
        ("timm", SMALL_VIT | RANDOM),
        ("open-clip", OPEN_CLIP),
    ],
)
def test_with_random_weights(name, settings):
    result = tiny(backbone=name, protocol="8:2", set=SMALL | settings)
    assert result.record["backbone"]["trained_on"] == "nothing (random weights)"
    check_plugin("backbone", name, settings)


@pytest.mark.weights
@pytest.mark.parametrize(
    ("name", "width", "red"),
    [
        ("resnet18", 512, 0.485),
        ("resnext", 2048, 0.485),
        ("vit", 768, 0.5),
        ("dinov2", 384, 0.485),
        ("clip", 512, 0.48145466),
    ],
)
def test_with_published_weights(name, width, red):
    result = tiny(backbone=name, protocol="8:2", set=SMALL)
    assert result.record["backbone"]["preprocess"][0]["mean"][0] == pytest.approx(red)
    assert not list(result.folder.glob("models/backbone*"))
    assert built(name, {}).module(torch.zeros(2, 3, 64, 64)).shape == (2, width)
    check_plugin("backbone", name, {"backbone.size": 32})


@pytest.mark.weights
def test_a_warm_clip_run_does_not_import_open_clip():
    script = f"""import sys, fbpbench
options = dict(backbone="clip", head="ridge", protocol="8:2", set={SMALL})
result = fbpbench.run(**options, out=sys.argv[1])
print("open_clip" in sys.modules, result.record["backbone"], result.record["metrics"])"""
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", script, out], text=True).split(" ", 1)
        for out in ("cold", "warm")
    )
    assert (cold[0], warm[0]) == ("True", "False")
    assert cold[1] == warm[1]
    assert not Clip().is_predictable()  # this process has imported open_clip


def test_the_models_that_need_no_import_are_as_open_clip_has_them():
    for model, tag in clip._KNOWN.items():
        assert open_clip.get_model_config(model)["vision_cfg"]["image_size"] == 224
        assert tag in open_clip.list_pretrained_tags_by_model(model)


@pytest.mark.weights
def test_clip_has_exactly_the_published_weights():
    expected = open_clip.create_model("ViT-B-32-quickgelu", "openai").visual.eval()
    images = torch.randn(1, 3, 224, 224)
    assert built("clip", {"backbone.size": 224}).module.eval()(images).equal(expected(images))


@pytest.mark.parametrize(
    ("name", "settings", "width"), [("timm", SMALL_VIT | RANDOM, 64), ("open-clip", OPEN_CLIP, 384)]
)
def test_blocks_poolings_and_flips(name, settings, width):
    images = torch.randn(2, 3, 64, 64)

    def features(inputs=images, **options):
        chosen = settings | {"backbone.size": 64} | {f"backbone.{k}": v for k, v in options.items()}
        return built(name, chosen).module.eval()(inputs)

    two = features(blocks=2)
    assert two.shape == (2, 4 * width)
    assert two[:, 2 * width :].equal(features(blocks=1))
    cells = features(blocks=1, pooling="grid").unflatten(1, (width, 4))
    assert cells.mean(2).allclose(two[:, 3 * width :], atol=1e-5)
    assert features(blocks=1, pooling="mean,output").equal(
        torch.cat([two[:, 3 * width :], features()], 1)
    )
    assert features(flip=True).allclose((features() + features(images.flip(3))) / 2)


def test_local_weights_are_loaded_and_kept_with_the_run():
    model = timm.create_model("test_vit").eval()
    save_file(model.state_dict(), "own.safetensors")
    settings = SMALL_VIT | {"backbone.weights": "own.safetensors"}
    assert built("timm", settings).module.patch_embed.proj.weight.equal(
        model.patch_embed.proj.weight
    )
    first = tiny(backbone="timm", protocol="8:2", set=settings)
    save_file(timm.create_model("test_vit").state_dict(), "own.safetensors")
    assert predictions(tiny(backbone="timm", protocol="8:2", set=settings)) != predictions(first)
    Path("own.safetensors").unlink()
    picture(0).save("face.png")
    assert "face.png," in cli("predict", first.folder, "face.png").stdout


@pytest.mark.parametrize(
    "load",
    [
        lambda file: built("timm", SMALL_VIT | {"backbone.weights": file}),
        lambda file: built("alexnet", {"backbone.weights": file}),
        lambda file: Clip(model="ViT-S-32-alt", tag="", size=32, weights=file).build(),
        Vgg,
    ],
    ids=["timm", "alexnet", "open-clip", "vgg"],
)
def test_a_file_with_other_objects_than_weights_is_not_unpickled(load, monkeypatch):
    """Here the libraries unpickle unless they are told not to, as timm 1.0.20 does."""
    for library, name in ((timm.models, "load_state_dict"), (open_clip, "create_model")):
        monkeypatch.setattr(library, name, partial(getattr(library, name), weights_only=False))
    torch.save({"state_dict": {}, "share": Fraction(1, 3)}, "own.pt")
    with pytest.raises(UserError, match=r"own\.pt: (.* more than weights|weights.only)"):
        load(Path("own.pt"))


@pytest.mark.skipif(torch.__version__ < "2.16", reason="this torch still reads that format")
def test_only_the_face_detector_is_unpickled_from_the_format_of_torch_1_5():
    assert detection.mtcnn().onet.conv1.weight.shape == (32, 3, 3, 3)
    state = built("timm", SMALL_VIT | {"backbone.pretrained": False}).module.state_dict()
    torch.save(state, "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match=r"old\.pt: .* format of torch 1\.5"):
        built("timm", SMALL_VIT | {"backbone.weights": "old.pt"})


def test_weights_that_cannot_be_had_are_an_error(monkeypatch):
    save_file({"other": torch.zeros(1)}, "other.safetensors")
    for name, settings in (("resnet18", {}), ("open-clip", {"backbone.model": "ViT-S-32-alt"})):
        with pytest.raises(UserError, match=r"other\.safetensors"):
            built(name, settings | {"backbone.weights": "other.safetensors"})

    def unreachable(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", unreachable)
    with pytest.raises(UserError, match=r"backbone\.weights=PATH"):
        built("mobilevit", {})


@pytest.mark.parametrize(
    ("status", "words"), [(403, "403.*HF_TOKEN"), (429, "too many"), (None, "cannot be reached")]
)
def test_a_failed_download_says_why(status, words, monkeypatch):
    def failing(*arguments, **options):
        cause = OSError("refused")
        cause.response = status and SimpleNamespace(status_code=status)
        raise LocalEntryNotFoundError("Check your connection.") from cause

    monkeypatch.setattr("timm.models._hub.hf_hub_download", failing)
    monkeypatch.setattr("open_clip.pretrained.hf_hub_download", failing)
    hub = {"backbone.model": "hf-hub:owner/name"}
    for name, settings in (("mobilevit", {}), ("timm", hub), ("open-clip", hub)):
        with pytest.raises(UserError, match=words):
            built(name, settings)


@pytest.mark.weights
def test_a_name_on_the_hub_gives_the_same_model():
    images = torch.randn(1, 3, 64, 64)
    on_hub = built("timm", {"backbone.model": "hf-hub:timm/resnet18.a1_in1k"})
    assert on_hub.module.eval()(images).equal(built("resnet18", {}).module.eval()(images))


def test_a_named_model_reads_its_own_size():
    assert chosen("timm", model="inception_v3").size == 299
    assert chosen("clip", model="ViT-L-14-336-quickgelu").size == 336
    assert chosen("timm", model="inception_v3", size=128).size == 128
    assert chosen("dinov2").size == 64


@pytest.mark.parametrize(
    ("name", "model", "options", "width"),
    [
        ("timm", "eva02_tiny_patch14_224", {"blocks": 2, "size": 28}, 4 * 192),
        ("timm", "vit_small_patch16_dinov3", {"blocks": 1}, 2 * 384),
        ("open-clip", "tiny-siglip", {"blocks": 2, "pooling": "mean"}, 2 * 64),
        ("open-clip", "tiny-coca", {}, 16),
    ],
)
def test_other_families_of_transformer(name, model, options, width):
    text = {"width": 16, "heads": 2, "layers": 1, "vocab_size": 10, "context_length": 4}
    trunk = {"timm_model_name": "test_vit", "timm_pool": "avg", "timm_proj": "linear"}
    coca = {"layers": 1, "width": 64, "patch_size": 16, "output_tokens": True}
    configs = {
        "tiny-siglip": {"vision_cfg": trunk},
        "tiny-coca": {"vision_cfg": coca, "multimodal_cfg": text, "custom_text": True},
    }
    if model in configs:
        config = {"embed_dim": 16, "text_cfg": text, **configs[model]}
        Path(f"{model}.json").write_text(json.dumps(config))
        open_clip.add_model_config(Path(f"{model}.json").absolute())
    plugin = chosen(name, model=model, pretrained=False, **{"size": 32} | options)
    assert plugin.build().module(torch.zeros(2, 3, plugin.size, plugin.size)).shape == (2, width)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("timm", {"backbone.model": "resnet19"}, "resnet18"),
        ("clip", {"backbone.tag": "opnai"}, "openai"),
        ("resnet18", RANDOM | {"backbone.blocks": 1}, "not a plain vision transformer"),
        ("timm", SMALL_VIT | RANDOM | {"backbone.blocks": 99}, "has 6"),
        ("clip", {"backbone.pooling": "mean"}, r"backbone\.blocks"),
        ("resnet18", RANDOM | {"backbone.patches": 1}, "needs a plain vision transformer"),
        ("timm", SMALL_VIT | RANDOM | {"backbone.patches": 5}, "has 4"),
        ("clip", {"backbone.patches": 2, "backbone.blocks": 1, "backbone.pooling": "grid"}, "oval"),
    ],
)
def test_mistakes(name, settings, message):
    with pytest.raises(UserError, match=message):
        built(name, settings)


def chosen(name, **options):
    settings = {f"backbone.{key}": value for key, value in options.items()}
    return choose_one("backbone", name, "demo", settings).plugin


@pytest.mark.parametrize(
    ("name", "model", "remedy"),
    [
        ("open-clip", "ViT-B-32", "backbone.tag=TAG.*laion2b_e16, openai"),
        ("clip", "ViT-B-32", "backbone.tag=TAG"),
        ("timm", "vit_base_patch32_clip_224", r"backbone.model=vit_base_patch32_clip_224\.TAG"),
        ("timm", "vit_base_patch16_224", r"backbone.model=vit_base_patch16_224\.TAG"),
    ],
)
def test_a_file_of_weights_needs_a_tag_where_the_published_ones_differ(name, model, remedy):
    Path("own.bin").touch()
    with pytest.raises(UserError, match=remedy):
        chosen(name, model=model, weights="own.bin")


def test_a_file_of_weights_is_treated_as_the_published_ones_where_they_agree():
    Path("own.bin").touch()
    assert chosen("clip", weights="own.bin").tag == "openai"
    assert chosen("open-clip", model="ViT-B-32", weights="own.bin", tag="openai").tag == "openai"
    for name in ("clip", "open-clip"):
        assert chosen(name, model="ViT-B-16-SigLIP", weights="own.bin").tag == "webli"


def test_timm_builds_quick_gelu_for_weights_that_need_it_and_old_runs_keep_gelu():
    def activation(plugin):
        return type(plugin.blank().module.blocks[0].mlp.act).__name__

    assert chosen("timm", model="vit_base_patch32_clip_224.openai").quick_gelu
    assert not chosen("timm", model="vit_base_patch32_clip_224.laion2b").quick_gelu
    assert activation(chosen("timm", model="test_vit", quick_gelu=True)) == "QuickGELU"
    # A saved run is restored from its recorded options alone, with nothing implied.
    assert not Timm(model="vit_base_patch32_clip_224.openai").quick_gelu
    old = OpenClip(model="ViT-S-32-alt", weights=Path("gone.bin"), size=32)
    assert old.blank().preprocess.mean[0] == pytest.approx(0.48145466)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (
            "timm",
            RANDOM | {"backbone.model": "inception_v3", "backbone.size": 64},
            "64 px.*\n.*backbone.size=299",
        ),
        ("open-clip", OPEN_CLIP | {"backbone.size": 16}, "backbone.size=224"),
        ("resnet18", {"backbone.size": 20000}, "at most 2048"),
        ("alexnet", {"backbone.size": 20000}, "at most 2048"),
        ("pixels", {"backbone.size": 20000}, "at most 512"),
    ],
)
def test_a_size_that_the_model_cannot_take_is_one_message(name, settings, message):
    with pytest.raises(UserError, match=message) as raised:
        built(name, settings)
    assert "Traceback" not in str(raised.value)


VITS = [("timm", SMALL_VIT | RANDOM, 16), ("open-clip", OPEN_CLIP, 32)]


@pytest.mark.parametrize(("name", "settings", "patch"), VITS)
def test_an_oval_of_patches_is_all_that_the_blocks_see(name, settings, patch):
    settings = settings | {"backbone.size": 4 * patch, "backbone.blocks": 1}
    plain, every, oval = (
        built(name, settings | {"backbone.patches": count}).module.eval() for count in (None, 16, 8)
    )
    image = torch.randn(1, 3, 4 * patch, 4 * patch, requires_grad=True)
    assert every(image).equal(plain(image))
    (slopes,) = torch.autograd.grad(oval(image).square().sum(), image)
    seen = slopes[0].abs().sum(0).view(4, patch, 4, patch).sum((1, 3)) > 0
    assert seen.tolist() == [[False, True, True, False]] * 4


@pytest.mark.parametrize(("name", "settings", "_"), VITS)
def test_the_centre_is_read_at_the_models_own_size(name, settings, _):
    plain, inner = (built(name, settings | {"backbone.centre": share}) for share in (1, 0.5))
    image = torch.randn(2, 3, 64, 64)
    assert (plain.preprocess.size, inner.preprocess.size) == (32, 64)
    assert inner.module.eval()(image).equal(plain.module.eval()(image[..., 16:48, 16:48]))
