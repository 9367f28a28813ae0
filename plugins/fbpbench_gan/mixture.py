"""The guided GAN's latent space, which is fitted to the training images and not learnt.

Shapes: N images, D pixel values, L the latent size, K clusters.
"""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, one_hot, pad

from fbpbench.api import Pixels

_SIDE = 32  # of the images whose principal components are taken
_MOST_IMAGES, _BATCH = 4096, 256
_CLUSTERS, _PER_CLUSTER = 32, 100
_SHRINKAGE = 10  # a cluster's covariance counts the common one as this many more members
_FOCUS = 2
_CONTRAST = 1.4  # stretches the classes apart, since their images lose some of what parts them


def emphasis(size: int) -> Tensor:
    """(size, size) weights with a mean of 1. An aligned face counts thrice its surroundings."""
    axis = (torch.arange(size, device="cpu") + 0.5) / size
    radius = ((axis - 0.5) / 0.27).square() + ((axis[:, None] - 0.56) / 0.3).square()
    weights = 1 + _FOCUS * (-radius.square()).exp()
    return weights / weights.mean()


class Mixture(nn.Module):
    """From z and a class to w, in place of the mapping network.

    A real image's w is its principal components. New ones come from a mixture of Gaussians, in
    which each class has its own share of the clusters and its own offset from their centres.
    """

    emphasis: Tensor
    mean: Tensor
    basis: Tensor
    centres: Tensor
    factors: Tensor
    bounds: Tensor

    def __init__(self, size: int, latent: int, n_classes: int) -> None:
        super().__init__()
        self.side, self.n_inputs = min(size, _SIDE), latent + 1
        self.embedding = nn.Embedding.from_pretrained(torch.zeros(n_classes, latent))
        self.register_buffer("emphasis", emphasis(size), persistent=False)
        self.register_buffer("mean", torch.zeros(3 * self.side**2))
        self.register_buffer("basis", torch.zeros(3 * self.side**2, latent))
        self.register_buffer("centres", torch.zeros(_CLUSTERS, latent))
        self.register_buffer("factors", torch.zeros(_CLUSTERS, latent, latent))
        self.register_buffer("bounds", torch.ones(n_classes, _CLUSTERS - 1))

    def forward(self, z: Tensor, classes: Tensor) -> Tensor:
        """The first of z's L + 1 values picks the cluster."""
        uniform = (1 + (z[:, :1] / 2**0.5).erf()) / 2
        clusters = (uniform > self.bounds[classes]).sum(1)
        spread = (self.factors[clusters] @ z[:, 1:, None])[..., 0]
        w: Tensor = self.centres[clusters] + self.embedding(classes) + spread
        return w

    def encode(self, images: Tensor) -> Tensor:
        """The w (N, L) of images in −1..1."""
        return (self._values(images) - self.mean) @ self.basis

    def _values(self, images: Tensor) -> Tensor:
        return adaptive_avg_pool2d(images * self.emphasis, self.side).flatten(1)

    def fit(self, pixels: Pixels, labels: Sequence[int]) -> None:
        """On the CPU. Mirror images count too."""
        some = torch.randperm(len(pixels))[:_MOST_IMAGES].split(_BATCH)
        self._fit_basis(torch.cat([self._values(mirror_half(pixels[r] / 127.5 - 1)) for r in some]))
        batches = (pixels[rows] / 127.5 - 1 for rows in torch.arange(len(pixels)).split(_BATCH))
        pairs = [torch.stack([self.encode(x), self.encode(x.flip(3))], 1) for x in batches]
        self._fit_clusters(
            torch.cat(pairs).flatten(0, 1), torch.tensor(labels).repeat_interleave(2)
        )

    def _fit_basis(self, values: Tensor) -> None:
        """The components keep their relative sizes, and w's values get a mean square of 1."""
        latent = self.basis.shape[1]
        self.mean.copy_(values.mean(0))
        centred = values - self.mean
        axes = torch.svd_lowrank(centred, min(latent + 16, *values.shape))[2][:, :latent]
        axes = pad(axes, (0, latent - axes.shape[1]))
        self.basis.copy_(axes / (centred @ axes).square().mean().sqrt().clamp(min=1e-3))

    def _fit_clusters(self, ws: Tensor, classes: Tensor) -> None:
        from scipy.cluster.vq import kmeans2  # slow to import

        seeds = ws[torch.randperm(len(ws))[: min(_CLUSTERS, 1 + len(ws) // _PER_CLUSTER)]]
        with warnings.catch_warnings(action="ignore"):  # that a cluster is empty: it gets no share
            nearest = kmeans2(ws.numpy(), seeds.numpy(), 20, minit="matrix")[1]
        clusters = torch.from_numpy(nearest).long()
        in_cluster = one_hot(clusters, _CLUSTERS).float()  # (N, K)
        in_class = one_hot(classes, len(self.bounds)).float()
        self.centres.copy_(_means(ws, in_cluster))
        rest = ws - self.centres[clusters]
        self.embedding.weight.copy_(_means(rest, in_class))
        rest = (rest - self.embedding(classes)).double()
        self.embedding.weight.add_((_CONTRAST - 1) * _means(ws, in_class))
        common = rest.T @ rest / len(rest) + 1e-6 * torch.eye(ws.shape[1])
        for cluster, factor in enumerate(self.factors):
            own = rest[clusters == cluster]
            covariance = (own.T @ own + _SHRINKAGE * common) / (len(own) + _SHRINKAGE)
            factor.copy_(torch.linalg.cholesky(covariance))
        # A class without images takes the shares of all the classes together.
        counts = in_class.T @ in_cluster + 1e-3 * in_cluster.mean(0)
        totals = counts.cumsum(1)
        self.bounds.copy_(totals[:, :-1] / totals[:, -1:])


def _means(rows: Tensor, membership: Tensor) -> Tensor:
    return membership.T @ rows / membership.sum(0).clamp(min=1)[:, None]


def mirror_half(images: Tensor) -> Tensor:
    """Every other image is mirrored."""
    mixed = images.clone()
    mixed[1::2] = images[1::2].flip(3)
    return mixed
