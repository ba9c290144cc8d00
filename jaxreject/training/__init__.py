"""One data-parallel loop for any NNX module, optax optimiser and method."""

from jaxreject.training._batches import steps_per_epoch
from jaxreject.training._fit import fit
from jaxreject.training._history import Epoch, Progress
from jaxreject.training._inference import Classifier, FitResult

__all__ = ["Classifier", "Epoch", "FitResult", "Progress", "fit", "steps_per_epoch"]
