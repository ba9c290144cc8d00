"""Methods: a loss together with the decision rule for its model's outputs.

`rejection`, `for_table` and `multilabel` build a method from any loss; the others are from the
literature. A rejection method with `cost=None` needs data that has a cost for each example. Any
other numeric hyperparameter may be an optax schedule: see `Method.at_step`.
"""

from jaxreject.methods._builtin import as_first_released as as_first_released
from jaxreject.methods._builtin import (
    asl,
    asy,
    asymmetric_softmax_deferral,
    bce,
    beta,
    ce,
    cs,
    defer,
    fitted_deferral,
    focal,
    for_table,
    gce,
    multilabel,
    named,
    one_vs_all_deferral,
    realizable_deferral,
    rejection,
    sigmoid,
    softmax_deferral,
    spa,
    tied,
)
from jaxreject.methods._builtin import for_task as for_task
from jaxreject.methods._builtin import keywords_of as keywords_of
from jaxreject.methods._builtin import names_for as names_for
from jaxreject.methods._goals import HeldOut as HeldOut
from jaxreject.methods._goals import check_method as check_method
from jaxreject.methods._goals import check_takes_weights as check_takes_weights
from jaxreject.methods._goals import final_rule as final_rule
from jaxreject.methods._goals import fitted_rule as fitted_rule
from jaxreject.methods._goals import for_goal as for_goal
from jaxreject.methods._goals import goal_of as goal_of
from jaxreject.methods._goals import name_for as name_for
from jaxreject.methods._goals import resolve_goal as resolve_goal
from jaxreject.methods._goals import validation_risk as validation_risk
from jaxreject.methods._method import Method
from jaxreject.methods._method import for_steps as for_steps
from jaxreject.methods._method import has_warm_up as has_warm_up

__all__ = [
    "Method",
    "asl",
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
