"""Rules as versioned JSON: numbers and a kind, never code."""

import dataclasses
import json
import os
import pathlib

import numpy as np

from jaxreject._errors import InputError
from jaxreject.posthoc._rules import AugmentedRule, CostRule, CostSensitiveRule, Rule

_FORMAT = "jaxreject-rule"
_VERSION = 1
_KINDS: dict[str, type] = {
    "augmented": AugmentedRule,
    "cost": CostRule,
    "cost_sensitive": CostSensitiveRule,
}


def save_rule(rule: Rule, path: str | os.PathLike[str]) -> None:
    """Writes one of this library's rules to a JSON file."""
    kinds = {cls: kind for kind, cls in _KINDS.items()}
    if type(rule) not in kinds or not dataclasses.is_dataclass(rule):
        raise InputError(
            f"A rule file stores no code, so it cannot hold a {type(rule).__name__}. "
            f"Use one of: {', '.join(cls.__name__ for cls in kinds)}."
        )
    fields = {name: np.asarray(value).tolist() for name, value in vars(rule).items()}
    record = {"format": _FORMAT, "version": _VERSION, "kind": kinds[type(rule)], **fields}
    pathlib.Path(path).write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", "utf-8")


def load_rule(path: str | os.PathLike[str]) -> Rule:
    """Reads a rule that `save_rule` wrote."""
    try:
        record = json.loads(pathlib.Path(path).read_bytes())
        if record.pop("format") != _FORMAT:
            raise ValueError("its format is another")
        version = record.pop("version")
        if version <= _VERSION:
            return _KINDS[record.pop("kind")](**record)
    except OSError as error:
        raise InputError(f"Cannot read the rule {path}: {error.strerror}.") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole jaxreject rule ({error}). Restore it, or fit the rule again."
        ) from None
    raise InputError(
        f"{path} has rule format {version}, and this release reads up to {_VERSION}. "
        "Upgrade jaxreject."
    )
