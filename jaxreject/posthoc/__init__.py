"""Post-hoc calibration and decision rules, fitted on a trained model's held-out scores."""

from jaxreject.posthoc._actions import ActionGoal as ActionGoal
from jaxreject.posthoc._actions import ActionRule, TableRule, fit_table_rule
from jaxreject.posthoc._actions import LeastCost as LeastCost
from jaxreject.posthoc._calibration import checked_rows as checked_rows
from jaxreject.posthoc._calibration import fit_temperature
from jaxreject.posthoc._conformal import ClassSets as ClassSets
from jaxreject.posthoc._conformal import Coverage as Coverage
from jaxreject.posthoc._conformal import CoverageRule, SetRule, fit_coverage_rule, fit_set_rule
from jaxreject.posthoc._conformal import Sets as Sets
from jaxreject.posthoc._cost import (
    AugmentedRule,
    CostRule,
    CostSensitiveRule,
    fit_cost_rule,
    shift_reject_logit,
)
from jaxreject.posthoc._cost import Cost as Cost
from jaxreject.posthoc._deferral import DeferralRule, LearntDeferralRule, fit_deferral_rule
from jaxreject.posthoc._deferral import Deferring as Deferring
from jaxreject.posthoc._goal import FEE as FEE
from jaxreject.posthoc._goal import FRACTION as FRACTION
from jaxreject.posthoc._goal import GOALS as GOALS
from jaxreject.posthoc._goal import Check, Judgement
from jaxreject.posthoc._goal import FittedRule as FittedRule
from jaxreject.posthoc._goal import Goal as Goal
from jaxreject.posthoc._goal import Rows as Rows
from jaxreject.posthoc._goal import goal_from_json as goal_from_json
from jaxreject.posthoc._goal import goal_of_rule as goal_of_rule
from jaxreject.posthoc._goal import goal_to_json as goal_to_json
from jaxreject.posthoc._goal import interval_on as interval_on
from jaxreject.posthoc._goal import percent as percent
from jaxreject.posthoc._goal import task_of_rule as task_of_rule
from jaxreject.posthoc._judge import figures_at as figures_at
from jaxreject.posthoc._judge import judge_rule
from jaxreject.posthoc._multilabel import LabelCost as LabelCost
from jaxreject.posthoc._multilabel import LabelProbabilities as LabelProbabilities
from jaxreject.posthoc._multilabel import MissRate as MissRate
from jaxreject.posthoc._multilabel import (
    MissRule,
    PerLabelRule,
    ProbabilityRule,
    fit_miss_rule,
    fit_probability_rule,
)
from jaxreject.posthoc._risk import AnswersBudget as AnswersBudget
from jaxreject.posthoc._risk import ClassAnswersRule, ClassMissesRule, RiskRule, fit_risk_rule
from jaxreject.posthoc._risk import ErrorBudget as ErrorBudget
from jaxreject.posthoc._risk import MissesBudget as MissesBudget
from jaxreject.posthoc._risk import PerClass as PerClass
from jaxreject.posthoc._risk import error_budget as error_budget
from jaxreject.posthoc._rule import FunctionRule as FunctionRule
from jaxreject.posthoc._rule import Rule, UncertifiedWarning
from jaxreject.posthoc._rule import apply_rule as apply_rule
from jaxreject.posthoc._rule import as_rule as as_rule
from jaxreject.posthoc._rule import call_methods as call_methods
from jaxreject.posthoc._rule import highest_matmul_precision as highest_matmul_precision
from jaxreject.posthoc._serialization import RuleFile as RuleFile
from jaxreject.posthoc._serialization import load_rule, register_rule, save_rule
from jaxreject.posthoc._serialization import rule_text as rule_text

__all__ = [
    "ActionRule",
    "AugmentedRule",
    "Check",
    "ClassAnswersRule",
    "ClassMissesRule",
    "CostRule",
    "CostSensitiveRule",
    "CoverageRule",
    "DeferralRule",
    "Judgement",
    "LearntDeferralRule",
    "MissRule",
    "PerLabelRule",
    "ProbabilityRule",
    "RiskRule",
    "Rule",
    "SetRule",
    "TableRule",
    "UncertifiedWarning",
    "fit_cost_rule",
    "fit_coverage_rule",
    "fit_deferral_rule",
    "fit_miss_rule",
    "fit_probability_rule",
    "fit_risk_rule",
    "fit_set_rule",
    "fit_table_rule",
    "fit_temperature",
    "judge_rule",
    "load_rule",
    "register_rule",
    "save_rule",
    "shift_reject_logit",
]
