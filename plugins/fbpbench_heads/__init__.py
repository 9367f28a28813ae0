"""The first-party heads. Those of published methods are named for their losses."""

from fbpbench.api import Entry, hookimpl

_HEADS = {
    "mlp": ("Two linear layers with a ReLU", "neural:Mlp"),
    "linear": ("One linear layer, trained by gradient", "neural:Linear"),
    "ridge": ("Ridge regression, tuned by leave-one-out", "ridge:Ridge"),
    "kernel": ("RBF kernel ridge, tuned by leave-one-out", "kernel:Kernel"),
    "blend": ("A kernel and networks that learn the votes", "blend:Blend"),
    "svr": ("Support vector regression with an RBF kernel", "svr:Svr"),
    "ldl": ("An MLP that learns the rating histogram", "neural:Ldl"),
    "attention": ("Learnt queries that read tokens or feature maps", "attention:Attention"),
    "constant": ("The mean score or the largest class", "constant:Constant"),
    "squared": ("Half the squared error: the control for the other losses", "losses:Squared"),
    "robust": ("CNN-ER's smooth L1, Huber or Tukey loss", "losses:Robust"),
    "combo": ("ComboLoss: L1, an expectation and a weighted cross-entropy", "losses:Combo"),
    "rank": ("R3CNN's loss: squared error and a ranking of pairs", "pairwise:Rank"),
    "histogram": ("Fan et al.'s squared distance between histograms", "losses:Histogram"),
    "dual": ("2D-FAP's loss on two distributions and the score", "losses:Dual"),
    "comparator": ("Compares a face with references, after UOL and LMOL", "pairwise:Comparator"),
}


@hookimpl
def fbpbench_heads() -> list[Entry]:
    return [Entry(name, text, f"{__name__}.{at}") for name, (text, at) in _HEADS.items()]
