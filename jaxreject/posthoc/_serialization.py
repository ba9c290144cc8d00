"""Rules in versioned JSON files: numbers and names, never code."""

import dataclasses
import json
import math
import pathlib
from collections.abc import Collection
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from jaxreject import _checks, _storage
from jaxreject._errors import InputError
from jaxreject.posthoc._goal import FEE, FRACTION
from jaxreject.posthoc._rule import BUILTIN_RULES, Rule, RuleClass, is_builtin

_FORMAT = "jaxreject-rule"
_VERSION = 3
_USERS_RULES: dict[str, type[Rule]] = {}

_FROM_ONE = _checks.Interval(1, math.inf, "[)")
# A number that is not listed must be finite.
_RANGES = {
    **dict.fromkeys(["cost", "trained_cost", "gamma", "zero_share"], _checks.UNIT),
    **dict.fromkeys(["max_risk", "max_miss_rate", "delta", "coverage"], FRACTION),
    **dict.fromkeys(["temperature", "scale", "largest_margin"], _checks.POSITIVE),
    **dict.fromkeys(["p_norm", "num_classes", "num_labels", "num_experts"], _FROM_ONE),
    "fee": FEE,
    "fitted_on": _checks.NON_NEGATIVE,
}
# A letter is a length of 2 or more that a rule's arrays share. K is the number of classes, and the
# one axis of an array that is not listed.
_AXES = {"knots": "2M", "table": "KA", "weights": "3J", "class_weights": "KJ"}
# Earlier releases left these out at their defaults, as they did every keyword-only field.
_LEFT_OUT = {"cost": {"zero_share", "bias", "knots"}, "table": {"bias", "knots"}}


def _check_numbers(name: str, value: Any) -> None:
    is_count = name == "fitted_on" or name.startswith("num_")
    if np.asarray(value).dtype.kind not in ("iu" if is_count else "iuf"):
        raise InputError(
            f"`{name}` must be {'whole' if is_count else 'numeric'}; got {value!r:.40}"
        )
    _RANGES.get(name, _checks.FINITE).check(name, value)


def _check_link(link: Any) -> None:
    """A link checks its own keywords when it is called."""
    leaves = jax.tree.leaves(link)
    for leaf in leaves:
        if leaf is not getattr(link, "keywords", {}).get("detach"):
            _check_numbers("probability", leaf)
    # A keyword may have a value for each label.
    num_labels = max(map(np.size, leaves), default=1)
    jax.eval_shape(lambda scores: link(scores), np.zeros(num_labels, np.float32))


def _check_shapes(shapes: list[tuple[str, _checks.Shape, str]], num_classes: int | None) -> None:
    lengths = {"2": 2, "3": 3} | ({"K": num_classes} if num_classes else {})
    for name, shape, axes in shapes:
        lengths = dict(zip(axes, shape, strict=False)) | lengths
        suits = shape == tuple(map(lengths.get, axes)) and min(shape, default=2) >= 2
        if not suits or (name == "knots" and lengths.get("K", 2) != 2):
            raise InputError(f"`{name}` has shape {shape}, which does not suit the rule")


def _check_fields(rule: Any, kind: str, stored: Collection[str]) -> None:
    """Refuses a field that was not `stored`, or whose type, range or shape is wrong.

    A constructor cannot do that, since JAX also builds rules from tracers and placeholders.
    """
    shapes = []
    # A set rule has one threshold and one count, or one of each for every class.
    has_one_threshold = kind == "set" and not np.ndim(rule.thresholds)
    for field in dataclasses.fields(rule):
        name, value = field.name, getattr(rule, field.name)
        types = get_args(field.type) or (field.type,)
        if not (name in stored or field.kw_only or name in _LEFT_OUT.get(kind, ())):
            raise InputError(f"`{name}` is missing")
        if name == "probability":
            _check_link(value)
        elif str not in types and not (value is None and type(None) in types):
            _check_numbers(name, value)
            is_array = np.ndarray in types and (name == "bias" or not has_one_threshold)
            shapes.append((name, np.shape(value), _AXES.get(name, "K") if is_array else ""))
    # A method's deferral rule is empty until it is fitted.
    if np.size(getattr(rule, "class_weights", 0)):
        _check_shapes(shapes, getattr(rule, "num_classes", None))
    if (knots := getattr(rule, "knots", None)) is not None and (np.diff(knots) < 0).any():
        raise InputError("`knots` must rise")


def _rule_classes() -> dict[str, type[Rule]]:
    return BUILTIN_RULES | _USERS_RULES


def _restored(kind: str, fields: dict[str, Any]) -> Rule:
    rule = _rule_classes()[kind].from_json(fields)
    if is_builtin(rule):
        _check_fields(rule, kind, stored=fields)
    return rule


def _full_name(rule_class: type) -> str:
    return f"{rule_class.__module__}.{rule_class.__qualname__}"


def register_rule(rule_class: RuleClass, name: str | None = None) -> RuleClass:
    """Registers your own `Rule` class so that it can be saved and loaded. It can be a decorator.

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
    if (holder := _full_name(_rule_classes().get(name, rule_class))) != _full_name(rule_class):
        raise InputError(f"The rule name {name!r} belongs to {holder}. Give another `name`.")
    _USERS_RULES[name] = rule_class
    return rule_class


def rule_text(rule: Rule, **notes: Any) -> str:
    """A rule's file, with notes beside the rule, such as the names of the scores that it reads."""
    known = {_full_name(rule_class): kind for kind, rule_class in _rule_classes().items()}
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
        _restored(kind, stored)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{type(rule).__name__} cannot be saved and loaded again ({error}). Give it fields "
            "that are finite numbers, text or arrays, or its own `to_json` and `from_json`."
        ) from None
    record = {"format": _FORMAT, "version": _VERSION, "rule": {"kind": kind, **stored}}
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
                raise ValueError("it has another format")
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
            if (kind := fields.pop("kind")) in _rule_classes():
                return _restored(kind, fields)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise _not_whole(self.path, error) from None
        raise InputError(
            f"{self.path} holds a rule of the kind {kind!r}, which is not known here. If it is "
            "your own, pass its class to `posthoc.register_rule` first; else upgrade jaxreject."
        )


def _not_whole(path: pathlib.Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is not a whole jaxreject rule ({error}). Restore it, or fit the rule again."
    )


def save_rule(rule: Rule, path: _storage.Path) -> None:
    """Writes one of this library's rules, or a registered one, to a JSON file."""
    _storage.write_text(pathlib.Path(path), rule_text(rule))


def load_rule(path: _storage.Path) -> Rule:
    """Loads a rule that `save_rule`, `jaxreject calibrate` or a training run wrote."""
    return RuleFile.read(path).rule()
