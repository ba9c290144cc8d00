"""Every public name, signature and flag is a promise. `public_api.txt` holds them all.

A line may be added to that file, or gain an optional argument. Nothing else about it may change.
To rewrite it: python -m tests.test_public_api
"""

import dataclasses
import importlib
import inspect
import pathlib
import re

import jaxreject
from jaxreject.cli import main

PINNED = pathlib.Path(__file__).with_name("public_api.txt")


def signature(function):
    def bare(parameter):
        default = parameter.default
        if callable(default) and default is not parameter.empty:
            default = default.__name__
        elif dataclasses.is_dataclass(default):
            default = type(default).__name__
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(p) for p in parameters if p.name not in ("self", "cls")]))


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxreject")]
    fields = getattr(cls, "_fields", getattr(cls, "__dataclass_fields__", ()))
    names = {*fields, *(name for base in ours for name in vars(base))}
    for name in sorted(name for name in names if name == "__call__" or name[0] != "_"):
        member = None if name in fields else getattr(cls, name)
        yield name + (signature(member) if inspect.isroutine(member) else "")


def describe(name, value):
    if not callable(value):
        return [f"{name} = {value!r}"]
    if not inspect.isclass(value):
        return [name + signature(value)]
    if issubclass(value, BaseException):
        return [f"{name}: {value.__base__.__name__}"]
    made_by = value.__new__ if issubclass(value, tuple) else value.__init__
    made = "" if made_by is object.__init__ else signature(made_by).replace("_cls, ", "")
    return [name + made, *(f"{name}.{member}" for member in members(value))]


def public_modules():
    named = (getattr(jaxreject, name) for name in jaxreject.__all__)
    return [module for module in named if inspect.ismodule(module)]


def surface():
    lines = describe("InputError", jaxreject.InputError)
    for module in public_modules():
        for name in sorted(module.__all__):
            lines += describe(f"{module.__name__.split('.')[1]}.{name}", getattr(module, name))
    for name, command in sorted(main.commands.items()):
        lines += [f"jaxreject {name} {parameter.opts[0]}" for parameter in command.params]
    return lines


def test_the_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text().splitlines()


def test_every_public_name_is_in_the_reference_with_a_docstring():
    pages = "".join(page.read_text() for page in PINNED.parents[1].glob("docs/api/*.md"))
    listed = set(map(importlib.import_module, re.findall(r"^::: (\S+)", pages, re.MULTILINE)))
    assert listed == set(public_modules())
    values = [getattr(module, name) for module in listed for name in module.__all__]
    assert [value for value in values if callable(value) and not value.__doc__] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
