"""Peers that need care to import."""

import importlib.util
import sys
import types
from typing import Any

_TORCHVISION = ("datasets", "ops", "ops.misc", "transforms", "transforms.functional")


class _Placeholder(types.ModuleType):
    """A module whose every name is a class that can be imported or inherited, but not used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Unusable(name, (), {})


class _Unusable(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        raise RuntimeError(f"{cls.__name__} needs torchvision, for which a placeholder stands.")

    def __getattr__(cls, name: str) -> Any:
        if name.isupper():  # The members of an enumeration.
            return name
        raise AttributeError(name)


def import_timm() -> Any:
    """The real timm. It imports torchvision for its data code, which its ResNets never call.

    Where torchvision is not installed, placeholders let those imports pass.
    """
    if "torchvision" not in sys.modules and importlib.util.find_spec("torchvision") is None:
        sys.modules["torchvision"] = _Placeholder("torchvision")
        for name in (f"torchvision.{name}" for name in _TORCHVISION):
            parent, _, child = name.rpartition(".")
            sys.modules[name] = _Placeholder(name)
            setattr(sys.modules[parent], child, sys.modules[name])
    return importlib.import_module("timm")


def timm_asymmetric_loss(**keywords: float) -> Any:
    import_timm()
    return importlib.import_module("timm.loss").AsymmetricLossMultiLabel(**keywords)
