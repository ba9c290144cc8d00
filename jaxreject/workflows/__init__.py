"""Whole jobs, from a path to a report. The commands are thin layers over these."""

from jaxreject.workflows._config import TrainConfig
from jaxreject.workflows._load import Run, load
from jaxreject.workflows._train import train

__all__ = ["Run", "TrainConfig", "load", "train"]
