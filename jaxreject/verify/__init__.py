"""Checks of any `loss(logits, labels)` by autodiff: its properness, its link and its consistency.

They compute in float64 on the CPU, and leave the caller's JAX settings as they were. A pass is
numerical evidence on a stated range, not a proof.
"""

from jaxreject.verify._calibration import calibration_function
from jaxreject.verify._consistency import assert_consistent, consistency
from jaxreject.verify._findings import findings as findings
from jaxreject.verify._findings import verdict_table as verdict_table
from jaxreject.verify._posing import Request as Request
from jaxreject.verify._probability_table import ProbabilityTable
from jaxreject.verify._problems import table_problem as table_problem
from jaxreject.verify._proper_verdict import MulticlassProperness, Properness
from jaxreject.verify._properness import assert_proper, properness
from jaxreject.verify._recovery import recover_probability
from jaxreject.verify._regret import regret_bound
from jaxreject.verify._subjects import names_in_file as names_in_file
from jaxreject.verify._subjects import reading_from_file as reading_from_file
from jaxreject.verify._subjects import subject_named as subject_named
from jaxreject.verify._theory import estimation_bound, gce_regret_bound, self_augmented
from jaxreject.verify._verdict import Consistency
from jaxreject.verify._weight import Curves as Curves
from jaxreject.verify._weight import recover_weight
from jaxreject.verify._weight import two_class_curves as two_class_curves

__all__ = [
    "Consistency",
    "MulticlassProperness",
    "ProbabilityTable",
    "Properness",
    "assert_consistent",
    "assert_proper",
    "calibration_function",
    "consistency",
    "estimation_bound",
    "gce_regret_bound",
    "properness",
    "recover_probability",
    "recover_weight",
    "regret_bound",
    "self_augmented",
]
