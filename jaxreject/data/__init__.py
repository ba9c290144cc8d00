"""Loading tables, text, arrays and images into a `Dataset`, and splitting and encoding it."""

from jaxreject._dataset import Dataset, Source, Stream
from jaxreject._splits import Splits, split
from jaxreject.data._cost_table import load_cost_table as load_cost_table
from jaxreject.data._diagnostics import Description, describe
from jaxreject.data._diagnostics import column_warnings as column_warnings
from jaxreject.data._diagnostics import with_roles as with_roles
from jaxreject.data._encoder import Encoder, Inputs, fit_encoder
from jaxreject.data._formats import IN_MEMORY as IN_MEMORY
from jaxreject.data._formats import Reader, register_reader
from jaxreject.data._images import Pictures as Pictures
from jaxreject.data._labels import BLANKS as BLANKS
from jaxreject.data._load import load, load_inputs
from jaxreject.data._load import load_as_is as load_as_is
from jaxreject.data._load import load_evaluation_set as load_evaluation_set
from jaxreject.data._load import load_table as load_table
from jaxreject.data._options import ReadOptions
from jaxreject.data._scores import Scores as Scores
from jaxreject.data._scores import TopScores as TopScores
from jaxreject.data._scores import load_scores as load_scores

__all__ = [
    "Dataset",
    "Description",
    "Encoder",
    "Inputs",
    "ReadOptions",
    "Reader",
    "Source",
    "Splits",
    "Stream",
    "describe",
    "fit_encoder",
    "load",
    "load_inputs",
    "register_reader",
    "split",
]
