"""Rules as versioned JSON: numbers and names, never code."""

import json
import os
import pathlib
from typing import Any

import jax
import numpy as np

from jaxreject import links, verify
from jaxreject._errors import InputError
from jaxreject.posthoc._probabilities import ProbabilityRule
from jaxreject.posthoc._rules import AugmentedRule, CostRule, CostSensitiveRule, RiskRule, Rule

Path = str | os.PathLike[str]

_FORMAT = "jaxreject-rule"
_VERSION = 1
_RULES: dict[str, Any] = {
    "augmented": AugmentedRule,
    "cost": CostRule,
    "cost_sensitive": CostSensitiveRule,
    "risk": RiskRule,
    "probability": ProbabilityRule,
}
_LINKS: dict[str, Any] = {
    "sigmoid": jax.nn.sigmoid,
    "spa": links.spa_probability,
    "asymmetric": links.asymmetric_probability,
    "table": verify.ProbabilityTable,
}


def _record(what: Any, fields: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    kind = next((name for name, candidate in known.items() if candidate is what), None)
    if kind is None:
        raise InputError(
            f"A rule file stores no code, so it cannot hold {what!r}. Use this library's rules and "
            "links, or tabulate your loss's link with `verify.recover_probability`."
        )
    plain = {
        k: _link_record(v) if callable(v) else np.asarray(v).tolist() for k, v in fields.items()
    }
    return {"kind": kind, **plain}


def _link_record(link: Any) -> dict[str, Any]:
    if isinstance(link, jax.tree_util.Partial):
        return _record(link.func, link.keywords, _LINKS)
    return _record(type(link), vars(link), _LINKS)


def _rebuild(record: dict[str, Any], known: dict[str, Any]) -> Any:
    fields = {k: _rebuild(v, _LINKS) if isinstance(v, dict) else v for k, v in record.items()}
    make = known[fields.pop("kind")]
    return make(**fields) if isinstance(make, type) else jax.tree_util.Partial(make, **fields)


def write(rule: Rule | ProbabilityRule, path: Path, **notes: Any) -> None:
    """`save_rule`, with notes beside the rule, such as the names of the scores that it reads."""
    record = {
        "format": _FORMAT,
        "version": _VERSION,
        "rule": _record(type(rule), vars(rule), _RULES),
    }
    text = json.dumps(record | notes, indent=2, allow_nan=False)
    pathlib.Path(path).write_text(text + "\n", "utf-8")


def rule_in(record: dict[str, Any]) -> Any:
    return _rebuild(record["rule"], _RULES)


def read(path: Path) -> tuple[Any, dict[str, Any]]:
    """The rule, and the whole record with its notes."""
    try:
        record = json.loads(pathlib.Path(path).read_bytes())
        if record["format"] != _FORMAT:
            raise ValueError("its format is another")
        if record["version"] <= _VERSION:
            return rule_in(record), record
    except OSError as error:
        raise InputError(f"Cannot read the rule {path}: {error.strerror}.") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole jaxreject rule ({error}). Restore it, or fit the rule again."
        ) from None
    raise InputError(
        f"{path} has rule format {record['version']}, and this release reads up to {_VERSION}. "
        "Upgrade jaxreject."
    )


def save_rule(rule: Rule | ProbabilityRule, path: Path) -> None:
    """Writes one of this library's rules to a JSON file."""
    write(rule, path)


def load_rule(path: Path) -> Any:
    """Reads the rule that `save_rule`, `jaxreject calibrate` or a training run wrote."""
    return read(path)[0]
