"""The table of methods that go by a name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from jaxreject._errors import InputError, check_choice
from jaxreject.methods import _deferral, _multilabel, _rejection, _tables
from jaxreject.methods._method import Method

Maker = Callable[..., Method]


def _by_name(*makers: Maker) -> dict[str, Maker]:
    return {maker.__name__: maker for maker in makers}


# One name may serve several tasks. Where no task is given, the first has it.
_BY_TASK: dict[str, dict[str, Maker]] = {
    "classes": _by_name(
        _rejection.gce,
        _rejection.sigmoid,
        _rejection.defer,
        _rejection.cs,
        _rejection.ce,
        _rejection.tied,
    ),
    "labels": _by_name(
        _multilabel.spa, _multilabel.asy, _multilabel.focal, _multilabel.bce, _multilabel.beta
    ),
    "sets": _by_name(_rejection.ce),
    "table": _by_name(_tables.ce, _tables.gce, _tables.sigmoid, _tables.defer),
    "deferral": {"ce": _deferral.fitted_deferral}
    | _by_name(
        _deferral.softmax_deferral,
        _deferral.one_vs_all_deferral,
        _deferral.asymmetric_softmax_deferral,
        _deferral.realizable_deferral,
    ),
}


def names_for(task: str) -> list[str]:
    return list(_BY_TASK[task])


def _maker(name: str, task: str | None) -> Maker:
    groups = _BY_TASK.values() if task is None else [_BY_TASK[task]]
    check_choice("method", name, dict.fromkeys(known for group in groups for known in group))
    return next(group[name] for group in groups if name in group)


def keywords_of(name: str, task: str | None = None) -> dict[str, Any]:
    """A named method's keywords with their defaults."""
    return {k: p.default for k, p in inspect.signature(_maker(name, task)).parameters.items()}


def for_task(task: str | None, name: str, keywords: Mapping[str, Any]) -> Method:
    known = keywords_of(name, task)
    for keyword in keywords.keys() - known.keys():
        raise InputError(f"Method `{name}` has no `{keyword}`. It takes: {', '.join(known)}.")
    return _maker(name, task)(**keywords)


def named(name: str, **keywords: float | None) -> Method:
    """The method that the command line calls `name`, with that function's keywords."""
    return for_task(None, name, keywords)
