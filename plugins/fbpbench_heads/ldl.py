"""Label distribution learning: the head predicts how the raters' votes are spread."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from fbpbench.api import Extra, Labels, Part, Scale, Task, UserError, option
from fbpbench_heads.neural import Mlp, Output


@dataclass(frozen=True)
class Ldl(Mlp):
    """A score is the histogram's mean, and a class its mode."""

    score_weight: float = option(
        1.0, "The weight in the loss of the predicted score's squared error.", least=0
    )

    def wants(self) -> frozenset[Extra]:
        return frozenset({"histograms"})

    def check(self, part: Part) -> None:
        if any(sample.histogram is None for sample in part.samples):
            raise UserError(
                "The head 'ldl' learns each image's rating histogram, and this dataset has none. "
                "They come from single ratings, such as SCUT-FBP5500's All_Ratings.xlsx."
            )
        if part.task == "classification" and len(part.scale.class_names) != len(part.scale.ratings):
            raise UserError(
                "The head 'ldl' classifies only where there is a class for each rating."
            )

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Sequential:
        return self.layers(n_features, Output(self.hidden, len(scale.ratings)))

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        assert labels.histograms is not None
        Output.of(module).centre.copy_((labels.histograms.mean(0) + 1e-4).log())

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        assert labels.histograms is not None
        ratings = outputs.new_tensor(labels.scale.ratings)
        error = mse_loss(outputs.softmax(1) @ ratings, labels.histograms @ ratings)
        return cross_entropy(outputs, labels.histograms) + self.score_weight * error

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        shares = outputs.softmax(1)
        return shares @ outputs.new_tensor(scale.ratings) if task == "regression" else shares

    def distribution(self, outputs: Tensor, scale: Scale) -> Tensor:
        return outputs.softmax(1)
