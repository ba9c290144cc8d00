"""The commands as Python functions, each of which goes from a data source to its output files."""

from jaxreject.workflows._calibrate import Calibration, calibrate
from jaxreject.workflows._compare import compare
from jaxreject.workflows._comparison import Comparison
from jaxreject.workflows._config import TrainConfig
from jaxreject.workflows._evaluate import Evaluation, evaluate
from jaxreject.workflows._goals import asked_goal as asked_goal
from jaxreject.workflows._grid import name_and_options as name_and_options
from jaxreject.workflows._load import Run, load
from jaxreject.workflows._predict import predict
from jaxreject.workflows._train import TrainedModel as TrainedModel
from jaxreject.workflows._train import fit_in_memory as fit_in_memory
from jaxreject.workflows._train import train

__all__ = [
    "Calibration",
    "Comparison",
    "Evaluation",
    "Run",
    "TrainConfig",
    "calibrate",
    "compare",
    "evaluate",
    "load",
    "predict",
    "train",
]
