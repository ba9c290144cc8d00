"""A Griffe extension that shows a default such as `SPA.k_neg` as the number that it stands for."""

import importlib
import operator
from typing import Any

import griffe


class NumericDefaults(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        for parameter in func.parameters:
            is_named = isinstance(parameter.default, griffe.ExprAttribute | griffe.ExprName)
            if is_named and not func.name.startswith("_"):
                module = importlib.import_module(func.module.path)
                value = operator.attrgetter(str(parameter.default))(module)
                if isinstance(value, int | float):
                    parameter.default = repr(value)
