"""`--tune full`: the backbone and the head are trained together, on random crops and flips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from fbpbench.api import Encoder, InnerSplit, Preprocess, Scale, TrainableHead
from fbpbench.config.train_options import LoopOptions
from fbpbench.data.images import batches, chunks, normalise
from fbpbench.errors import blaming
from fbpbench.training.augment import Augmented
from fbpbench.training.backbones import Pretraining, blank_encoder, build_encoder
from fbpbench.training.joined import join
from fbpbench.training.labels import TrainingSet
from fbpbench.training.learner import Learner, Network
from fbpbench.training.loop import take_steps
from fbpbench.training.method import Method, Outcome, backbone_record, has_changed
from fbpbench.training.model_files import Example, Model
from fbpbench.training.outputs import checked, prediction_shape
from fbpbench.training.probe import Identity, close, identify, probe
from fbpbench.training.scalers import RunningScaler


def loaded_size(preprocess: Preprocess) -> int:
    """Images are resized to 8/7 of the input (256 for 224), then cropped."""
    return preprocess.size + round(preprocess.size / 7)


def crop(pixels: Tensor, encoder: Encoder, device: torch.device, training: bool) -> Tensor:
    """The network's input: each image's own random crop and flip in training, else the centre."""
    from torchvision import transforms  # slow to import

    size = encoder.preprocess.size
    if training:
        vary = transforms.Compose([transforms.RandomCrop(size), transforms.RandomHorizontalFlip()])
        crops = torch.stack([vary(image) for image in pixels])
    else:
        corner = (pixels.shape[3] - size) // 2
        crops = transforms.functional.crop(pixels, corner, corner, size, size)
    batch = normalise(crops.to(device), encoder.preprocess)
    return batch.contiguous(memory_format=encoder.layout)


@dataclass(eq=False)
class Finetuned(Method):
    options: LoopOptions
    _latest: Encoder | None = field(default=None)
    """Any encoder of this method can take a model's weights, so the last one is used again."""

    def starting_points(self, jobs: Pretraining) -> list[Identity]:
        members = self.backbones.members
        encoders = [build_encoder(backbone, None, 0, self.context) for backbone in members]
        self._latest = join(encoders)
        return [identify(e, backbone.name) for e, backbone in zip(encoders, members, strict=True)]

    def warm_up(self, images: Sequence[Path], jobs: Pretraining) -> None:
        for job in jobs.values():
            self.context.jobs.trained(job, self.context)
        preprocess = self._encoder().preprocess
        self.context.pixels(images, loaded_size(preprocess), preprocess.interpolation)

    def fit(self, data: Augmented, jobs: Pretraining, seed: int, checkpoint: Path) -> Outcome:
        """With patience, the validation images choose the epoch and are not trained on. Without
        it, every image is trained on and the last epoch is kept."""
        members, hardware = self.backbones.members, self.context.hardware
        encoders = [build_encoder(b, jobs.get(b.name), seed, self.context) for b in members]
        encoder = self._latest = join(encoders)
        source = data.trial if self.options.patience else data.whole
        everything = InnerSplit(torch.arange(len(source.samples)), torch.arange(0))
        rows = source.inner if self.options.patience else everything
        with blaming(self._both):
            learner = self._learner(encoder, source, rows, seed)
            curve = take_steps(
                learner,
                self.options.epochs,
                label=f"Training {self.backbones.name!r} with the head {self.head.name!r}",
                stage=("network", seed),
                hardware=hardware,
                checkpoint=checkpoint,
                stop=learner.settled,
            )
        validation = None
        if learner.halves:
            validation = learner.fair.both_halves()[torch.cat(list(learner.halves)).argsort()]
        fit, scale = learner.fit(), source.labels.scale
        learner.network.restore(fit)
        model = Model(fit, scale, (), self._example(encoder, learner.network, scale, None))
        return Outcome(model, source, rows.fit, curve, validation, backbone_record(encoders))

    @torch.no_grad()
    def predict(self, model: Model, images: Sequence[Path]) -> Tensor:
        preprocess, hardware = self._encoder().preprocess, self.context.hardware
        # Every batch is full, so that an image's prediction does not depend on its company.
        size, pinned = self.options.batch_size, list(map(self.context.pin, images))
        groups = chunks([*pinned, *[pinned[0]] * (-len(pinned) % size)], size)
        decoded = batches(groups, loaded_size(preprocess), preprocess.interpolation)
        with blaming(self._both), hardware.seeded("predict"):
            network = self._restored(model).to(hardware.device)
            inputs = (crop(pixels, self._encoder(), hardware.device, False) for pixels in decoded)
            outputs = torch.cat([network.run(batch, hardware) for batch in inputs])
            return self._predictions(outputs[: len(images)].cpu(), model.scale)

    def require_unchanged(self, model: Model) -> None:
        if before := model.example:
            with blaming(self._both):
                network = self._restored(model)
            now = self._example(self._encoder(), network, model.scale, before.features)
            if not close(before.features, now.features):
                raise has_changed(f"The backbone {self.backbones.name!r}")
            if not close(before.outputs, now.outputs):
                raise has_changed(self.head.title)

    @property
    def _trainable(self) -> TrainableHead:
        assert isinstance(self.head.plugin, TrainableHead)
        return self.head.plugin

    @property
    def _both(self) -> str:
        return f"{self.head.title}, or the backbone {self.backbones.name!r} under it,"

    def _encoder(self) -> Encoder:
        members = self.backbones.members
        self._latest = self._latest or join([blank_encoder(b, self.context) for b in members])
        return self._latest

    def _learner(self, encoder: Encoder, data: TrainingSet, rows: InnerSplit, seed: int) -> Learner:
        head, labels, hardware = self._trainable, data.labels, self.context.hardware
        with hardware.seeded("head", seed):
            network = self._network(encoder, len(rows.fit), labels.scale)
            head.prepare(network.head, labels.map(lambda tensor: tensor[rows.fit]))
        preprocess, paths = encoder.preprocess, [sample.image for sample in data.samples]
        pixels = self.context.pixels(paths, loaded_size(preprocess), preprocess.interpolation)

        def crops(chosen: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
            return (crop(pixels[batch], encoder, hardware.device, training) for batch in chosen)

        halves = _halves(rows.validation, labels.groups)
        return Learner(network, head, crops, labels, rows, self.options, hardware, halves)

    def _network(self, encoder: Encoder, n_samples: int, scale: Scale) -> Network:
        width = probe(encoder, self.backbones.name).shape[1]
        backbone = self.context.hardware.place(encoder.module, encoder.layout)
        scaler = RunningScaler(width, n_samples) if self.options.scale_inputs else nn.Identity()
        return Network(backbone, scaler, self._trainable.module(width, self.task, scale))

    def _restored(self, model: Model) -> Network:
        network = self._network(self._encoder(), 0, model.scale)
        network.restore(model.fit)  # replaces the scaler's reach too
        return network.eval()

    @torch.no_grad()
    def _example(
        self, encoder: Encoder, network: Network, scale: Scale, for_head: Tensor | None
    ) -> Example:
        """The trained backbone's features for the probe, and the head's predictions for those
        features or for `for_head`."""
        features = probe(encoder, self.backbones.name)
        with blaming(self.head.title), self.context.hardware.seeded("predict"):
            outputs = network.cpu().eval().on_features(features if for_head is None else for_head)
            return Example(features, self._predictions(outputs, scale))

    def _predictions(self, outputs: Tensor, scale: Scale) -> Tensor:
        predicted = self._trainable.predict(outputs, self.task, scale)
        return checked(predicted, prediction_shape(len(outputs), self.task, scale), self.head.title)


def _halves(rows: Tensor, groups: Tensor) -> list[Tensor]:
    """The rows in two halves that share no group. There are none if there is only one group."""
    odd = groups[rows].unique(return_inverse=True)[1] % 2 == 1
    return [rows[~odd], rows[odd]] if odd.any() else []
