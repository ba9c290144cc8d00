"""Temperatures and rules, fitted on scores that the model was not trained on."""

from jaxreject.posthoc._rules import AugmentedRule, CostRule, CostSensitiveRule, Rule
from jaxreject.posthoc._storage import load_rule, save_rule
from jaxreject.posthoc._temperature import fit_temperature

__all__ = [
    "AugmentedRule",
    "CostRule",
    "CostSensitiveRule",
    "Rule",
    "fit_temperature",
    "load_rule",
    "save_rule",
]
