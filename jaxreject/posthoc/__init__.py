"""Temperatures and rules, fitted on scores that the model was not trained on."""

from jaxreject.posthoc._actions import ActionGoal as ActionGoal
from jaxreject.posthoc._augmented import AugmentedRule, shift_reject_logit
from jaxreject.posthoc._cost import Cost as Cost
from jaxreject.posthoc._cost import CostRule, fit_cost_rule
from jaxreject.posthoc._cost_sensitive import CostSensitiveRule
from jaxreject.posthoc._deferral import DeferralRule, fit_deferral_rule
from jaxreject.posthoc._deferral import Deferring as Deferring
from jaxreject.posthoc._goal import Fitted as Fitted
from jaxreject.posthoc._goal import Goal as Goal
from jaxreject.posthoc._goals import asked_goal as asked_goal
from jaxreject.posthoc._goals import goal_from_json as goal_from_json
from jaxreject.posthoc._goals import goal_of_rule as goal_of_rule
from jaxreject.posthoc._goals import goal_to_json as goal_to_json
from jaxreject.posthoc._learnt_deferral import LearntDeferralRule
from jaxreject.posthoc._probabilities import PerLabelRule, ProbabilityRule, fit_probability_rule
from jaxreject.posthoc._risk import RiskRule, UncertifiedWarning, fit_risk_rule
from jaxreject.posthoc._rule import Reading as Reading
from jaxreject.posthoc._rule import Rule
from jaxreject.posthoc._rule import apply_rule as apply_rule
from jaxreject.posthoc._rule import as_rule as as_rule
from jaxreject.posthoc._rule import full_products as full_products
from jaxreject.posthoc._rule import without_cost as without_cost
from jaxreject.posthoc._rules import RuleFile as RuleFile
from jaxreject.posthoc._rules import load_rule, register_rule, save_rule
from jaxreject.posthoc._rules import rule_text as rule_text
from jaxreject.posthoc._table import ActionRule, TableRule, fit_table_rule
from jaxreject.posthoc._table import LeastCost as LeastCost
from jaxreject.posthoc._temperature import fit_temperature
from jaxreject.posthoc._temperature import held_out as held_out

__all__ = [
    "ActionRule",
    "AugmentedRule",
    "CostRule",
    "CostSensitiveRule",
    "DeferralRule",
    "LearntDeferralRule",
    "PerLabelRule",
    "ProbabilityRule",
    "RiskRule",
    "Rule",
    "TableRule",
    "UncertifiedWarning",
    "fit_cost_rule",
    "fit_deferral_rule",
    "fit_probability_rule",
    "fit_risk_rule",
    "fit_table_rule",
    "fit_temperature",
    "load_rule",
    "register_rule",
    "save_rule",
    "shift_reject_logit",
]
