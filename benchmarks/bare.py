"""What the suite is timed against: plain PyTorch, at the precision and layout that it uses."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import open_clip
import timm
import torch
from PIL import Image
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import mse_loss

from fbpbench.hardware import Hardware
from fbpbench_dit.diffusion import add_noise, alpha_bars
from fbpbench_dit.model import DiT, Shape

CPU = Hardware.choose("cpu", "auto")


@torch.no_grad()
def clip_forward(files: Sequence[Path]) -> float:
    """Seconds in the forward pass alone."""
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    tower, seconds = CPU.place(model.visual.eval()), 0.0
    for start in range(0, len(files), 32):
        batch = torch.stack([transform(Image.open(file)) for file in files[start : start + 32]])
        batch, began = batch.contiguous(memory_format=torch.channels_last), time.perf_counter()
        with CPU.autocast():
            tower(batch)
        seconds += time.perf_counter() - began
    return seconds


@torch.no_grad()
def per_fold_script(files: Sequence[Path], scores: np.ndarray) -> float:
    """Seconds, imports aside, of the usual script: float32, and features again for each fold."""
    began = time.perf_counter()
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def features(rows: np.ndarray) -> np.ndarray:
        batches = (rows[start : start + 32] for start in range(0, len(rows), 32))
        images = (torch.stack([transform(Image.open(files[row])) for row in b]) for b in batches)
        return torch.cat([model(batch) for batch in images]).numpy()

    for train, test in KFold(5).split(scores):
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 6, 17)))
        ridge.fit(features(train), scores[train]).predict(features(test))
    return time.perf_counter() - began


def tuning(count: int) -> Callable[[], int]:
    model = CPU.place(timm.create_model("resnet18", num_classes=1))
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(count, 3, 64, 64).contiguous(memory_format=torch.channels_last)
    scores = torch.randn(count, 1)

    def epoch() -> int:
        for batch, target in zip(images.split(32), scores.split(32), strict=True):
            with CPU.autocast():
                output = model(batch)
            _descend(optimiser, mse_loss(output.float(), target))
        return count

    return epoch


def denoising() -> Callable[[], int]:
    model, levels = DiT(Shape(32, 4, 4, 128, 4)), alpha_bars("linear")
    optimiser, images = (
        torch.optim.AdamW(model.parameters(), fused=True),
        torch.randn(32, 3, 32, 32),
    )

    def steps() -> int:
        for _ in range(50):
            t, noise = torch.randint(1000, (32,)), torch.randn_like(images)
            with CPU.autocast():
                output = model(add_noise(images, levels[t], noise), t)
            _descend(optimiser, mse_loss(output.float(), noise))
        return 50 * 32

    return steps


def _descend(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
