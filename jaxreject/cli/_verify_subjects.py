"""The loss that `jaxreject verify` is asked about: a built-in one by its name, or a user's."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreject import links, losses, weights
from jaxreject._errors import InputError, check_choice
from jaxreject.cli._user_code import names_in_file

Function = Callable[..., Any]

# The methods that put a base into the rejection surrogate, or threshold its softmax.
_BASES = {
    "gce": "generalized_cross_entropy",
    "sigmoid": "pairwise_sigmoid",
    "defer": "cross_entropy",
    "ce": "cross_entropy",
}
_METHODS = _BASES | {
    "cs": "cost_sensitive",
    "tied": "tied_surrogate",
    "spa": "spa",
    "asy": "asymmetric",
    "asl": "asymmetric",
    "focal": "binary_focal",
    "bce": "binary_cross_entropy",
}
MARGIN_LOSSES: dict[str, Function] = {
    "logistic": lambda z: jax.nn.softplus(-z),
    "sigmoid": lambda z: jax.nn.sigmoid(-z),
    "hinge": lambda z: jnp.maximum(1 - z, 0),
    "squared_hinge": lambda z: jnp.maximum(1 - z, 0) ** 2,
    "exponential": lambda z: jnp.exp(-z),
}
_ENTROPIES: dict[str, Function] = {
    "shannon": lambda q: -jnp.sum(q * jnp.log(q)),
    "spherical": lambda q: 1 - jnp.linalg.norm(q),
}
# Examples, for the keywords that have no default.
_EXAMPLES = {
    "pairwise": {"margin_loss": "logistic"},
    "one_vs_all": {"margin_loss": "logistic"},
    "cost_sensitive": {"margin_loss": "sigmoid"},
    "beta": {"a": "1", "b": "1"},
    "proper": {"weight": "spa"},
    "proper_multiclass": {"entropy": "spherical"},
}
_LINKS: dict[Function, Function] = {
    losses.generalized_cross_entropy: links.gce_probability,
    losses.softmax_focal: links.softmax_focal_probability,
    losses.spa: links.spa_probability,
    losses.asymmetric: links.asymmetric_probability,
    losses.binary_focal: links.asymmetric_probability,
}


class Named(NamedTuple):
    """A link or a decoder, with what the output calls it. None is the verifier's default."""

    name: str
    function: Any = None


class Subject(NamedTuple):
    """A loss to verify, and what the reader should know of it."""

    name: str
    loss: functools.partial[Any]
    is_built_in: bool = False
    link: Named | None = None  # The library's own for it; for a base, for its classes' scores.
    method: str = ""  # The rejection method whose base it is, if it was named as one.
    remark: str = ""

    @property
    def parameters(self) -> dict[str, Any]:
        """Those after its logits, with the values that they have so far."""
        try:
            parameters = list(inspect.signature(self.loss).parameters.values())
        except (TypeError, ValueError):  # Calling it will say more.
            return {}
        return {parameter.name: parameter.default for parameter in parameters[1:]}

    @property
    def takes_costs(self) -> bool:
        """Whether it wants each label's row of the table in place of the label."""
        return list(self.parameters)[:1] == ["costs"]

    @property
    def rejects(self) -> bool:
        """Whether it is known to have a reject output. A user's `cost` might be a class weight."""
        return self.is_built_in and not {"cost", "payoff"}.isdisjoint(self.parameters)

    def needs(self, keyword: str) -> bool:
        return self.parameters.get(keyword) is inspect.Parameter.empty

    def value(self, keyword: str, otherwise: float) -> float:
        value = self.parameters.get(keyword)
        return float(value) if isinstance(value, numbers.Real) else otherwise


def from_file(spec: str) -> Named:
    """The function that is named as `file.py:function`."""
    file, _, name = spec.rpartition(":")
    names = names_in_file(file)
    functions = [key for key, value in names.items() if callable(value) and key[:2] != "__"]
    if not functions:
        raise InputError(f"{file} has no function. Define `{name}(logits, labels)` in it.")
    check_choice("function", name, functions)
    return Named(spec, names[name])


def _check_built_in(kind: str, name: str, known: list[str], own: str) -> None:
    try:
        check_choice(kind, name, dict.fromkeys(known))
    except InputError as error:
        raise InputError(f"{error} For your own, give `{own}`.") from None


def _setting(function: Function, key: str, text: str) -> Any:
    """The value that `--set key=text` gives to a keyword of `function`."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        if not (known := [name for name in list(parameters)[2:] if name != "where"]):
            raise InputError(f"This loss has no keywords. Leave out `--set {key}={text}`.")
        check_choice("keyword", key, known)
    if function is losses.proper:
        if ":" in text:
            return from_file(text).function
        _check_built_in("weight", text, ["binary_cross_entropy", "spa"], "weight=file.py:function")
        return getattr(weights, text)
    if function is losses.proper_multiclass and key == "entropy":
        if ":" in text:
            return from_file(text).function
        _check_built_in("entropy", text, list(_ENTROPIES), "entropy=file.py:function")
        return _ENTROPIES[text]
    if key == "margin_loss":
        check_choice("margin loss", text, MARGIN_LOSSES)
        return MARGIN_LOSSES[text]
    if text in ("True", "False"):
        return text == "True"
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(
            f"`--set` expects KEY=NUMBER, as in gamma=0.5; got {key}={text}."
        ) from None


def _bound(function: Function, settings: dict[str, str]) -> functools.partial[Any]:
    values = {key: _setting(function, key, text) for key, text in settings.items()}
    return functools.partial(function, **values)


def _link(loss: functools.partial[Any]) -> Named | None:
    link, keywords = _LINKS.get(loss.func), loss.keywords
    if loss.func is losses.one_vs_all and keywords["margin_loss"] is MARGIN_LOSSES["logistic"]:
        return Named("each class's sigmoid", jax.nn.sigmoid)
    if link is None or (link is links.gce_probability and keywords.get("gamma") == 1):
        return None
    if loss.func is losses.binary_focal:
        gamma = inspect.signature(loss).parameters["gamma"].default
        keywords = {"gamma_pos": gamma, "gamma_neg": gamma, "margin": 0}
    return Named(f"links.{link.__name__}", functools.partial(link, **keywords))


def _titled(name: str, settings: dict[str, str]) -> str:
    return f"{name}({', '.join(map('='.join, settings.items()))})" if settings else name


def subject_named(name: str, settings: dict[str, str]) -> Subject:
    """A method's loss, a function of `losses` or `file.py:function`, with its keywords set."""
    if ":" in name:
        return Subject(_titled(name, settings), _bound(from_file(name).function, settings))
    _check_built_in("loss", name, [*_METHODS, *losses.__all__], "file.py:function")
    if name == "asl":
        settings = {"detach": "True"} | settings
    method, name = name if name in _BASES else "", _METHODS.get(name, name)
    settings = _EXAMPLES.get(name, {}) | settings
    title, function = _titled(name, settings), getattr(losses, name)
    if "base" in inspect.signature(function).parameters:
        own = {k: settings.pop(k) for k in list(settings) if k in ("cost", "label_smoothing")}
        base = _bound(losses.generalized_cross_entropy, settings)
        loss = functools.partial(_bound(function, own), base=base)
        remark = "It is consistent if its base is. This is its default base, GCE."
        smoothing = {key: loss.keywords[key] for key in own.keys() - {"cost"}}
        link = _link(functools.partial(base, **smoothing))
        return Subject(title, loss, True, link, remark="" if smoothing else remark)
    loss = _bound(function, settings)
    remark = "Method `ce` has no reject output: it thresholds this loss's softmax."
    return Subject(title, loss, True, _link(loss), method, remark if method == "ce" else "")
