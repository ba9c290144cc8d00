"""Classification with rejection, and proper losses, in JAX.

Submodules load on first use, so that importing one loss does not import Flax, Orbax or TFDS.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxreject._errors import InputError

if TYPE_CHECKING:
    from jaxreject import (
        costs,
        data,
        decisions,
        estimators,
        heads,
        links,
        losses,
        methods,
        metrics,
        models,
        posthoc,
        problems,
        reports,
        training,
        verify,
        weights,
        workflows,
    )

__all__ = [
    "InputError",
    "costs",
    "data",
    "decisions",
    "estimators",
    "heads",
    "links",
    "losses",
    "methods",
    "metrics",
    "models",
    "posthoc",
    "problems",
    "reports",
    "training",
    "verify",
    "weights",
    "workflows",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
