"""The sources of small plugins that several tests install."""

from pathlib import Path

BACKBONE = """
{imports}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter({weight})

    def forward(self, x):
        return {forward}

@dataclass(frozen=True)
class Plugin(api.Backbone):
    def build(self):
        return api.Encoder(Net(), api.Preprocess(4), "nothing", downloaded=True)
"""
TRAINABLE_HEAD = """
{imports}

@dataclass(frozen=True)
class Plugin(api.TrainableHead):
    def module(self, n_features, task, scale):
        return nn.Sequential(nn.Linear(n_features, 4), nn.Tanh(), nn.Linear(4, 1), nn.Flatten(0))

    def loss(self, outputs, labels):
        return {loss}
"""
# It logs each fit's seed, and is interrupted at the seed that the file `stop` holds.
FITTED_HEAD = """
{imports}

@dataclass(frozen=True)
class Plugin(api.FittedHead):
    def fit(self, features, labels, inner, seed):
        stop = pathlib.Path("stop")
        if seed and stop.exists() and stop.read_text() == str(seed):
            raise KeyboardInterrupt
        with open("fits.log", "a") as log:
            log.write(f"{{seed}} ")
        return api.Fit({{"mean": labels.scores.mean() + {shift}}})

    def predict(self, fit, features):
        return fit.arrays["mean"] + features[:, 0] / 10
"""


def backbone(site, forward="x.flatten(1) @ self.weight", weight="torch.eye(48)", imports=""):
    site.plugin("backbone", "net", BACKBONE.format(forward=forward, weight=weight, imports=imports))


def trainable_head(site, loss="(outputs - labels.target).abs().mean()", imports=""):
    site.plugin("head", "own", TRAINABLE_HEAD.format(loss=loss, imports=imports))


def fitted_head(site, shift="0.0", imports=""):
    site.plugin("head", "own", FITTED_HEAD.format(shift=shift, imports=imports))


def fitted_seeds():
    """The seeds of the splits that `fitted_head` has fitted since this was last called. The seed 0
    is the replay's."""
    log = Path("fits.log")
    seeds = sorted(set(map(int, log.read_text().split())) - {0}) if log.exists() else []
    log.unlink(missing_ok=True)
    return seeds
