"""Temperatures and rules, fitted on scores that the model was not trained on."""

from jaxreject.posthoc._certificate import UncertifiedWarning, fit_risk_rule
from jaxreject.posthoc._probabilities import ProbabilityRule, fit_probability_rule
from jaxreject.posthoc._rules import (
    AugmentedRule,
    CostRule,
    CostSensitiveRule,
    RiskRule,
    Rule,
    shift_reject_logit,
)
from jaxreject.posthoc._storage import load_rule, save_rule
from jaxreject.posthoc._temperature import fit_cost_rule, fit_temperature

__all__ = [
    "AugmentedRule",
    "CostRule",
    "CostSensitiveRule",
    "ProbabilityRule",
    "RiskRule",
    "Rule",
    "UncertifiedWarning",
    "fit_cost_rule",
    "fit_probability_rule",
    "fit_risk_rule",
    "fit_temperature",
    "load_rule",
    "save_rule",
    "shift_reject_logit",
]
