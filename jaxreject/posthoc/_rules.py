"""The table of rules, and their versioned JSON files: numbers and names, never code."""

import json
import pathlib
from typing import Any, NamedTuple, TypeVar

from jaxreject import _storage
from jaxreject._errors import InputError
from jaxreject.posthoc._augmented import AugmentedRule
from jaxreject.posthoc._class_answers import ClassAnswersRule
from jaxreject.posthoc._class_misses import ClassMissesRule
from jaxreject.posthoc._cost import CostRule
from jaxreject.posthoc._cost_sensitive import CostSensitiveRule
from jaxreject.posthoc._coverage import CoverageRule
from jaxreject.posthoc._deferral import DeferralRule
from jaxreject.posthoc._fields import check_fields
from jaxreject.posthoc._learnt_deferral import LearntDeferralRule
from jaxreject.posthoc._miss import MissRule
from jaxreject.posthoc._probabilities import PerLabelRule, ProbabilityRule
from jaxreject.posthoc._risk import RiskRule
from jaxreject.posthoc._rule import Reading, Rule
from jaxreject.posthoc._sets import SetRule
from jaxreject.posthoc._table import ActionRule, TableRule

RuleClass = TypeVar("RuleClass", bound=type[Rule])

_FORMAT = "jaxreject-rule"
_VERSION = 3
# What version 1 has. Such a rule is still written so, and any other tells old releases to upgrade.
_FIRST_FIELDS = {
    "augmented": {"trained_cost", "gamma"},
    "cost": {"cost", "temperature"},
    "cost_sensitive": set(),
    "risk": {"threshold", "max_risk", "delta"},
    "probability": {"probability", "scale", "bias"},
}
_RULES: dict[str, type[Rule]] = {
    "augmented": AugmentedRule,
    "cost": CostRule,
    "cost_sensitive": CostSensitiveRule,
    "risk": RiskRule,
    "class_answers": ClassAnswersRule,
    "class_misses": ClassMissesRule,
    "coverage": CoverageRule,
    "set": SetRule,
    "miss": MissRule,
    "probability": ProbabilityRule,
    "per_label": PerLabelRule,
    "table": TableRule,
    "action": ActionRule,
    "deferral": DeferralRule,
    "learnt_deferral": LearntDeferralRule,
}


def _full_name(rule_class: type) -> str:
    return f"{rule_class.__module__}.{rule_class.__qualname__}"


def register_rule(rule_class: RuleClass, name: str | None = None) -> RuleClass:
    """Lets your own `Rule` be saved and loaded, alone or in a run. It serves as a decorator.

    A file holds the name and the rule's `to_json()`, so a program that loads one must register the
    class first.

    Args:
        rule_class: A subclass of `Rule`.
        name: Its name in files; by default that of the class.
    """
    if not (isinstance(rule_class, type) and issubclass(rule_class, Rule)):
        raise InputError(f"`register_rule` takes a subclass of `Rule`; got {rule_class!r:.60}.")
    name = name or rule_class.__name__
    # A notebook defines the same class anew each time that its cell is run.
    if (holder := _full_name(_RULES.get(name, rule_class))) != _full_name(rule_class):
        raise InputError(f"The rule name {name!r} belongs to {holder}. Give another `name`.")
    _RULES[name] = rule_class
    return rule_class


def rule_text(rule: Reading, **notes: Any) -> str:
    """A rule's file, with notes beside the rule, such as the names of the scores that it reads."""
    known = {_full_name(rule_class): kind for kind, rule_class in _RULES.items()}
    if not isinstance(rule, Rule) or _full_name(type(rule)) not in known:
        raise InputError(
            f"A rule file stores no code, so it cannot hold {rule!r:.80}. Make it a subclass of "
            "`posthoc.Rule`, and pass that class to `posthoc.register_rule`."
        )
    kind, fields = known[_full_name(type(rule))], rule.to_json()
    try:
        if "kind" in fields:
            raise ValueError("the file uses the field `kind` itself")
        stored = json.loads(json.dumps(fields, allow_nan=False))
        _restored(type(rule), stored)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{type(rule).__name__} does not go into a file and back ({error}). Give it fields "
            "that are finite numbers, text or arrays, or its own `to_json` and `from_json`."
        ) from None
    version = 1 if stored.keys() == _FIRST_FIELDS.get(kind) else _VERSION
    record = {"format": _FORMAT, "version": version, "rule": {"kind": kind, **stored}}
    return json.dumps(record | notes, indent=2, allow_nan=False) + "\n"


class RuleFile(NamedTuple):
    """A rule's file as plain data, which one host can send to another."""

    path: pathlib.Path
    record: dict[str, Any]

    @classmethod
    def read(cls, path: _storage.Path) -> "RuleFile":
        path = pathlib.Path(path)
        try:
            record = json.loads(path.read_bytes())
            if record["format"] != _FORMAT:
                raise ValueError("its format is another")
            version = int(record["version"])
        except OSError as error:
            raise InputError(f"Cannot read the rule {path}: {error.strerror}.") from None
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise _not_whole(path, error) from None
        _storage.check_version(path, version, _VERSION)
        return cls(path, record)

    def rule(self) -> Rule:
        try:
            fields = dict(self.record["rule"])
            if (kind := fields.pop("kind")) in _RULES:
                return _restored(_RULES[kind], fields)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise _not_whole(self.path, error) from None
        raise InputError(
            f"{self.path} holds a rule of the kind {kind!r}, which is not known here. If it is "
            "your own, pass its class to `posthoc.register_rule` first; else upgrade jaxreject."
        )


def _restored(rule_class: type[Rule], fields: dict[str, Any]) -> Rule:
    rule = rule_class.from_json(fields)
    if rule_class.__module__.startswith(f"{__package__}."):
        check_fields(rule, stored=fields)
    return rule


def _not_whole(path: pathlib.Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is not a whole jaxreject rule ({error}). Restore it, or fit the rule again."
    )


def save_rule(rule: Rule, path: _storage.Path) -> None:
    """Writes one of this library's rules, or a registered one, to a JSON file."""
    _storage.write_text(pathlib.Path(path), rule_text(rule))


def load_rule(path: _storage.Path) -> Rule:
    """Reads the rule that `save_rule`, `jaxreject calibrate` or a training run wrote."""
    return RuleFile.read(path).rule()
