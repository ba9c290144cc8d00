"""Readers, one for each format, that all give the same `Dataset` record."""

from jaxreject.data._dataset import Dataset, Source
from jaxreject.data._dataset import checked_inputs as checked_inputs
from jaxreject.data._describe import Description, describe
from jaxreject.data._encoder import Encoder, fit_encoder
from jaxreject.data._inputs import Inputs, load_inputs
from jaxreject.data._load import load
from jaxreject.data._options import ReadOptions
from jaxreject.data._scores import Scores as Scores
from jaxreject.data._scores import TopScores as TopScores
from jaxreject.data._scores import load_scores as load_scores
from jaxreject.data._splits import Splits, split
from jaxreject.data._stream import LARGE_BYTES as LARGE_BYTES
from jaxreject.data._stream import Stream

__all__ = [
    "Dataset",
    "Description",
    "Encoder",
    "Inputs",
    "ReadOptions",
    "Source",
    "Splits",
    "Stream",
    "describe",
    "fit_encoder",
    "load",
    "load_inputs",
    "split",
]
