"""The methods of a comparison, as the user names or brings them."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from jaxreject import methods, posthoc
from jaxreject._errors import InputError
from jaxreject.workflows._config import TrainConfig

Spec = str | methods.Method | Callable[..., methods.Method]

_SWITCHES = {"true": "1", "false": "0"}
_HOW_TO_MAKE = (
    "Give a function that makes a method, such as `lambda cost: methods.rejection(my_loss, "
    "cost=cost)`, or for several labels `methods.multilabel(my_loss)`."
)


def name_and_options(text: str) -> tuple[str, dict[str, float]]:
    """The parts of `gce,gamma=0.5`."""
    name, *assignments = (part.strip() for part in text.split(","))
    try:
        pairs = (assignment.split("=") for assignment in assignments)
        return name, {
            key.strip(): float(_SWITCHES.get(value.lower(), value)) for key, value in pairs
        }
    except ValueError:
        raise InputError(
            f"Cannot read the method {text!r}. A comma comes before each of its options, as in "
            "gce,gamma=0.5. Give several methods one by one."
        ) from None


def _made(maker: Callable[..., Any], offered: Mapping[str, Any]) -> methods.Method:
    parameters = inspect.signature(maker).parameters.values()
    needed = [
        p.name
        for p in parameters
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if unknown := [name for name in needed if name not in offered]:
        raise InputError(
            f"Your function needs `{unknown[0]}`, and is given only {', '.join(offered)}. "
            f"{_HOW_TO_MAKE}"
        )
    method = maker(**{p.name: offered[p.name] for p in parameters if p.name in offered})
    if not isinstance(method, methods.Method):
        raise InputError(f"Your function gave {method!r:.60}. {_HOW_TO_MAKE}")
    return method


@dataclasses.dataclass(frozen=True)
class Entrant:
    """A method under the name that the table gives it."""

    label: str
    spec: Spec

    def keywords(self, task: str) -> Collection[str]:
        """The options that it takes."""
        if isinstance(self.spec, str):
            name = name_and_options(self.spec)[0]
            return methods.keywords_of(name, task if name in methods.names_for(task) else None)
        return inspect.signature(self.spec).parameters if callable(self.spec) else ()

    def entered(
        self, config: TrainConfig, goal: posthoc.Goal, options: Mapping[str, float]
    ) -> tuple[TrainConfig, methods.Method | None]:
        """The `config` and the `method` with which `train` would train it for `goal`."""
        if isinstance(self.spec, str):
            name, given = name_and_options(self.spec)
            if fixed := given.keys() & (goal.method_keywords.keys() | options.keys()):
                raise InputError(f"The comparison sets `{min(fixed)}`. Leave it out of the name.")
            return dataclasses.replace(
                config, method=name, method_options=given | {**options}
            ), None
        if callable(self.spec):
            return config, _made(self.spec, goal.method_keywords | {**options})
        return config, self.spec


def entrants_of(given: Sequence[Spec] | Mapping[str, Spec]) -> list[Entrant]:
    pairs: list[tuple[Any, Any]]
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        specs = given if isinstance(given, Collection) and not isinstance(given, str) else [given]
        pairs = [(s if isinstance(s, str) else getattr(s, "__name__", None), s) for s in specs]
    if not pairs:
        raise InputError("There is nothing to compare. Name some methods, such as ce and gce.")
    labels = [label for label, _ in pairs]
    for label, spec in pairs:
        if not (isinstance(spec, str | methods.Method) or callable(spec)):
            raise InputError(
                f"A method is a name, a `methods.Method`, or a function that makes one; got "
                f"{spec!r:.60}."
            )
        if not isinstance(label, str) or label.strip() in ("", "<lambda>"):
            raise InputError(
                'Each method needs a name for the table. Give a dictionary: {"ce": "ce", "mine": '
                "yours}."
            )
        if labels.count(label) > 1:
            raise InputError(f"The method {label} is given twice. Leave one out, or rename it.")
    return [Entrant(*pair) for pair in pairs]
