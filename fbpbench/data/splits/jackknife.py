"""Deals a test part into the blocks that the jackknife leaves out in turn.

A score with one block left out, subtracted from the whole score, gives that block's own. If the
block's images were known, a block without a mistake would show their labels, and enough runs
together would show every label. So the deal follows from a hash of the labels: it is the same for
every run on a split, and only someone who has the labels can repeat it.
"""

from fbpbench.api import Task
from fbpbench.data.load import LoadedDataset
from fbpbench.data.splits import deal
from fbpbench.data.splits.protocols import Splits
from fbpbench.storage.files import digest

N_BLOCKS = 20


def deal_blocks(dataset: LoadedDataset, splits: Splits, task: Task) -> list[int] | None:
    """The block of each test sample. Copies of an image, and one person's images, share a block.

    None where there are several folds, or too few distinct faces to fill every block.
    """
    if len(splits.splits) > 1:
        return None
    secret, names = splits.secret(task, dataset.data.scale), [s.id for s in splits.splits[0].test]
    dealt = deal.deal(dict.fromkeys(names, 0), dataset.groups, N_BLOCKS, secret)
    if len(set(dealt.values())) < N_BLOCKS:
        return None
    # The deal gives the largest group to the first block, which the numbers must not give away.
    order = sorted(set(dealt.values()), key=lambda block: digest(secret, block))
    return [order.index(dealt[name]) for name in names]
