"""Draws pairs of training rows. A set of P pairs is a tensor (P, 2) of row numbers."""

from collections.abc import Callable

import torch
from torch import Tensor

Rule = Callable[[Tensor, Tensor], Tensor]
"""Whether each of the first rows may be paired with its second. The two broadcast."""

_ROUNDS = 30


def matched(rows: Tensor, allowed: Rule, count: int) -> Tensor:
    """Pairs that use each of the rows about once, so that an epoch of pairs costs what any does.

    The rows are dealt into pairs again and again, and the allowed pairs are kept. A row that is
    left over takes any allowed partner among all `count` rows, or failing that any partner.
    """
    found = []
    for _ in range(_ROUNDS):
        rows = rows[torch.randperm(len(rows))]
        dealt, odd = rows[: len(rows) // 2 * 2].view(-1, 2), rows[len(rows) // 2 * 2 :]
        kept = allowed(dealt[:, 0], dealt[:, 1])
        found.append(dealt[kept])
        rows = torch.cat([dealt[~kept].flatten(), odd])
    everyone = torch.arange(count)
    for row in rows:
        partners = everyone[allowed(row, everyone) & (everyone != row)]
        partners = partners if len(partners) else everyone
        pair = torch.stack([row, partners[torch.randint(len(partners), ())]])
        found.append(pair[torch.randperm(2)][None])
    return torch.cat(found)


def in_batches(pairs: Tensor, size: int) -> list[Tensor]:
    """Batches of `size` rows in a random order. `chunk(2)` parts a batch into the pairs' sides."""
    shuffled = pairs[torch.randperm(len(pairs))]
    return [batch.T.flatten() for batch in shuffled.split(max(1, size // 2))]
