"""How many images each group gets (FBP-GAN's Eq. 12 to 14). Pure arithmetic."""

from collections.abc import Sequence

OMEGA = (2, 1, 5, 1, 2)
MAX_EP = 1.5  # the training part grows by at most half


def proportional(reference: Sequence[float], ratio: float) -> list[int]:
    """MA and MB: the expansion ratio times each reference count."""
    return [int(ratio * count + 0.5) for count in reference]


def double_outer(counts: Sequence[int]) -> list[int]:
    """Eq. 14: the lowest and the highest group each get as many images as they have."""
    return [n if group in (0, len(counts) - 1) else 0 for group, n in enumerate(counts)]


def towards_omega(counts: Sequence[int]) -> list[int]:
    """Eq. 13: add to the class furthest below its share, and stop where the shares are nearest."""
    shares = [weight / sum(OMEGA) for weight in OMEGA]

    def distance(sizes: Sequence[int]) -> float:
        return sum((n / sum(sizes) - share) ** 2 for n, share in zip(sizes, shares, strict=True))

    sizes, best = list(counts), list(counts)
    for total in range(sum(counts) + 1, int(MAX_EP * sum(counts)) + 1):
        lacking = [share * total - n for n, share in zip(sizes, shares, strict=True)]
        sizes[lacking.index(max(lacking))] += 1
        if distance(sizes) < distance(best):
            best = sizes.copy()
    return [after - before for after, before in zip(best, counts, strict=True)]
