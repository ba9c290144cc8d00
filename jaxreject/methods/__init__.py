"""Methods: a loss together with the way its model's outputs are read.

`rejection`, `for_table` and `multilabel` build one from any loss; the others are the literature's.
A rejection method with `cost=None` needs data in which each example brings its own.
"""

from jaxreject.methods._deferral import as_first_released as as_first_released
from jaxreject.methods._deferral import (
    asymmetric_softmax_deferral,
    fitted_deferral,
    one_vs_all_deferral,
    realizable_deferral,
    softmax_deferral,
)
from jaxreject.methods._method import Method
from jaxreject.methods._multilabel import asy, bce, beta, focal, multilabel, spa
from jaxreject.methods._named import for_task as for_task
from jaxreject.methods._named import keywords_of as keywords_of
from jaxreject.methods._named import named
from jaxreject.methods._named import names_for as names_for
from jaxreject.methods._rejection import at_a_temperature as at_a_temperature
from jaxreject.methods._rejection import ce, cs, defer, gce, rejection, sigmoid, tied
from jaxreject.methods._tables import for_table

__all__ = [
    "Method",
    "asy",
    "asymmetric_softmax_deferral",
    "bce",
    "beta",
    "ce",
    "cs",
    "defer",
    "fitted_deferral",
    "focal",
    "for_table",
    "gce",
    "multilabel",
    "named",
    "one_vs_all_deferral",
    "realizable_deferral",
    "rejection",
    "sigmoid",
    "softmax_deferral",
    "spa",
    "tied",
]
