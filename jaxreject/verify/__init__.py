"""Numerical checks of whether a loss is proper or consistent, with its link and regret bounds.

They apply automatic differentiation to any `loss(logits, labels)`, in float64 on the CPU, and leave
the caller's JAX settings unchanged. A pass is numerical evidence on a stated range, not a proof.
"""

from jaxreject.verify._bounds import (
    calibration_function,
    estimation_bound,
    gce_regret_bound,
    regret_bound,
    self_augmented,
)
from jaxreject.verify._consistency import assert_consistent, consistency
from jaxreject.verify._evaluation import BINARY_FORM as BINARY_FORM
from jaxreject.verify._evaluation import HOW_TO_WRITE as HOW_TO_WRITE
from jaxreject.verify._evaluation import MULTICLASS_FORM as MULTICLASS_FORM
from jaxreject.verify._evaluation import WrongForm as WrongForm
from jaxreject.verify._properness import assert_proper, properness
from jaxreject.verify._properness import properness_by_link as properness_by_link
from jaxreject.verify._recovery import Curves as Curves
from jaxreject.verify._recovery import (
    ProbabilityTable,
    recover_entropy,
    recover_probability,
    recover_weight,
)
from jaxreject.verify._recovery import two_class_curves as two_class_curves
from jaxreject.verify._results import (
    Consistency,
    MulticlassProperness,
    MultilabelProperness,
    Properness,
)
from jaxreject.verify._results import answer as answer
from jaxreject.verify._survey import Survey, boundary, survey
from jaxreject.verify._survey import decisions_on_simplex as decisions_on_simplex

__all__ = [
    "Consistency",
    "MulticlassProperness",
    "MultilabelProperness",
    "ProbabilityTable",
    "Properness",
    "Survey",
    "assert_consistent",
    "assert_proper",
    "boundary",
    "calibration_function",
    "consistency",
    "estimation_bound",
    "gce_regret_bound",
    "properness",
    "recover_entropy",
    "recover_probability",
    "recover_weight",
    "regret_bound",
    "self_augmented",
    "survey",
]
