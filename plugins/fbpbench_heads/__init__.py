"""The first-party heads."""

from fbpbench.api import Entry, hookimpl


@hookimpl
def fbpbench_heads() -> list[Entry]:
    return [
        Entry("mlp", "Two linear layers with a ReLU", f"{__name__}.neural:Mlp"),
        Entry("linear", "One linear layer, trained by gradient", f"{__name__}.neural:Linear"),
        Entry("ridge", "Ridge regression, tuned by leave-one-out", f"{__name__}.ridge:Ridge"),
        Entry("kernel", "RBF kernel ridge, tuned by leave-one-out", f"{__name__}.kernel:Kernel"),
        Entry("blend", "A kernel and networks that learn the votes", f"{__name__}.blend:Blend"),
        Entry("svr", "Support vector regression with an RBF kernel", f"{__name__}.svr:Svr"),
        Entry("ldl", "An MLP that learns the rating histogram", f"{__name__}.ldl:Ldl"),
        Entry("constant", "The mean score or the largest class", f"{__name__}.constant:Constant"),
    ]
