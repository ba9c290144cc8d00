"""One data-parallel loop for any NNX module, optax optimiser and method."""

from jaxreject.training._batches import steps_per_epoch
from jaxreject.training._inference import Classifier
from jaxreject.training._loop import Epoch, FitResult, Progress, fit

__all__ = ["Classifier", "Epoch", "FitResult", "Progress", "fit", "steps_per_epoch"]
